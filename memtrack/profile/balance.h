// Tells whether other stacks lose what a stack gains. They do if it gains far more than chance
// moves the heap, or the stacks on its line, and yet that sum stays level.
//
// A cache may be refilled from thousands of stacks, of which none gains that much. So a stack is
// judged with its crowd: the stacks on its line that gain about as much. A leak frees nothing,
// so the crowd of a stack that frees nothing leaves out those that do.
#pragma once

#include "profile/growing.h"
#include "profile/trail.h"
#include "util/map.h"

enum {
	BALANCE_MOMENTS = 3
};

struct balance {
	double live[BALANCE_MOMENTS]; // after an eighth, half and all of the work
	double variance;              // of the difference between two of them
};

struct balances {
	size_t last; // the step at which the work ends
	struct balance heap;
	VEC(struct balance) lines;
	struct map line_numbers, crowds;
};

// The bytes that some stacks gain after the first eighth of the work.
struct gain {
	double all;
	uint32_t line;  // the label of the one that changes most, as far as is known
	double on_line; // which may miss some of its stacks
	struct {
		double bytes;
		bool frees_blocks;
	} top; // the stack on that line that gains most
};

// Returns the stack's gain. `block_size` is what one block, or one sample, adds to the trail.
struct gain balances_add(struct balances *balances, uint32_t line, const struct trail *trail,
			 double block_size);
void gain_add(struct gain *sum, const struct gain *gain);
// All the stacks must have been added.
enum growth_kind balances_judge(const struct balances *balances, const struct gain *gain,
				bool slows_down);
void balances_free(struct balances *balances);
