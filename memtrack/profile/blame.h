// Adds up a profile's stacks by the line of the user's own code that they come from. One line that
// calls into a library is often behind hundreds of stacks, none of which is large by itself.
#pragma once

#include "profile/own_code.h"

enum blame_by {
	BLAME_STACK,
	BLAME_LINE,
	BLAME_LINE_AND_CALLER,
	BLAME_KINDS
};

// The line that a stack is charged to. It is the innermost of the user's, unless that is a wrapper
// of the allocator which several lines call.
struct blamed_line {
	enum standing standing;
	uint32_t node;
	uint32_t innermost; // the wrapper, or else `node`
	uint32_t caller;    // the user's next line outwards, or CALL_ROOT
	bool is_shared;     // other stacks reach it from other lines
};

// Some stacks, added up.
struct culprit {
	uint32_t node;          // of the one that costs most, under the caller that does
	size_t stacks;          // that cost anything
	bool has_other_callers; // than that one's
	struct costs costs;
	double variance;
	struct habits habits;
	uint64_t asked[ASKS_FOR_A_BUFFER + 1]; // its allocations, by their directness
	struct whereabouts where;
};

struct culprits {
	VEC(struct culprit) list; // dearest first
	size_t stacks;            // that cost anything, listed or not
	wide whole; // what shares are shares of. For growth it is all that grew, whatever shrank
};

struct blame;

// The graph must be merged by line, and outlive the result.
struct blame *blame_new(const struct profile *profile, struct call_graph *graph);
void blame_free(struct blame *blame);

struct blamed_line blame_line(struct blame *blame, uint32_t node);
// Equal for the stacks that are added up, and never 0.
uint64_t blame_key(struct blame *blame, uint32_t node, enum blame_by by);
// The `count` dearest by a metric; none if the trace lacks it.
struct culprits blame_rank(struct blame *blame, enum metric metric, enum blame_by by, size_t count);

static inline void culprits_free(struct culprits *culprits)
{
	vec_free(&culprits->list);
}

#define AUTO_CULPRITS CLEANUP(culprits_free)
