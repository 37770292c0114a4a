// What the stacks that allocate on one line gain. A cache may be refilled from many stacks, but
// they share their line with its older entries, and they look alike.
#pragma once

#include <stdbool.h>

#include "util/map.h"

struct line_gain {
	uint32_t label;
	double bytes, blocks;
	struct {
		double blocks;
		bool frees_blocks;
	} top; // the stack that gains most
};

// Of two different lines, the one that changes more is kept.
void line_gain_add(struct line_gain *sum, const struct line_gain *gain);

// A crowd is the stacks on one line that gain about as much as each other, and that all free blocks
// or all do not.
void crowds_add(struct map *crowds, const struct line_gain *stack);
// The blocks that the crowd around the line's top stack gains.
double crowd_gain(const struct map *crowds, const struct line_gain *gain);
