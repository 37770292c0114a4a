// Holders seen from the side of stacks, and as stacks.
#pragma once

#include "profile/blame.h"

// What one root has of a stack's blocks.
struct stack_holder {
	uint32_t step; // the one below that root which has most of them
	uint64_t bytes, blocks;
};

typedef VEC(struct stack_holder) stack_holders;

// Some stacks of a graph: those that end at a node,
struct stack_choice {
	uint32_t node;
	bool with_callees;   // or all that pass through it,
	struct blame *blame; // or, if this is set, all that are added up with it.
	enum blame_by by;
};

// Who holds their blocks, the largest first. The caller frees them.
stack_holders holders_of_stacks(const struct profile *profile, const struct call_graph *graph,
				struct stack_choice choice);

// A profile in which each path from a root is a stack, whose METRIC_HELD is its last step's own
// bytes. So every view of stacks can show holders. Step N is the location N and
// `stacks.items[N-1]`.
struct holder_paths {
	struct profile profile;
	struct trace_names names;
};

// It borrows from the profile. With `only_roots`, each root has the bytes of all its steps.
struct holder_paths *holder_paths_new(const struct profile *profile, bool only_roots);
// The step that one of its locations stands for.
const struct holder *holder_of_location(const struct trace_location *location);
void holder_paths_free(struct holder_paths **paths);

#define AUTO_HOLDER_PATHS CLEANUP(holder_paths_free)
