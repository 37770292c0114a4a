// Finds the stacks and callers that rise in one life.
#pragma once

#include "profile/growing.h"

// A stack that falls steadily, as the old entries of a cache do while new ones replace them.
struct falling_stack {
	uint32_t line; // its label
	double bytes_per_second, blocks_per_second;
};

struct rising {
	growing_stacks stacks; // all of the kind GROWTH_REAL
	VEC(struct falling_stack) falling;
	struct life_ends ends;
};

// What is kept from one life to the next.
struct rising_search {
	const struct profile *profile;
	const struct call_graph *graph;
	uint32_t *slot_of_node;     // for the search's own use; zero between lives
	double *misplaced_by_label; // the sum over the stacks that allocate on each line
	struct map listed;          // the stacks and callers that have been found
	bool skips_listed;          // leaves those out, with all that is below them
};

struct rising_search rising_search_new(const struct profile *profile,
				       const struct call_graph *graph);
void rising_search_free(struct rising_search *search);

struct rising rising_find(struct rising_search *search, const struct life *life);
void rising_free(struct rising *rising);
