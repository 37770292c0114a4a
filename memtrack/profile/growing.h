// Finds the stacks whose live bytes are still rising at the end of the window.
#pragma once

#include "profile/call_tree.h"

struct growing_stack {
	uint32_t node;
	double bytes_per_second;
	uint64_t live;
	double blocks_per_second;
	bool is_turnover; // it seems only to replace older blocks, as a full cache does
};

typedef VEC(struct growing_stack) growing_stacks;

// Fastest first, without suppressed stacks. The graph is merged by line. The caller frees them.
growing_stacks growing_find(const struct profile *profile, const struct call_graph *graph);
