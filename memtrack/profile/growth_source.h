// Stacks that rise only as a whole are listed at their common caller. If most of that rise comes
// from one line further in, that line says more.
#pragma once

#include "profile/blame.h"
#include "profile/growing.h"

// The node of the stack that gains most at that line, or CALL_ROOT if there is no such line.
uint32_t growth_source(struct blame *blame, const struct call_graph *graph,
		       const struct growth *growth, const struct growing_stack *caller);
