// Holders seen from the side of stacks, and as stacks.
#pragma once

#include "profile/call_tree.h"

// What one root has of a stack's blocks.
struct stack_holder {
	uint32_t step; // the one below that root which has most of them
	uint64_t bytes, blocks;
};

typedef VEC(struct stack_holder) stack_holders;

// Who holds the blocks of the stacks that end at a node of the graph, or of all that pass
// through it. The largest comes first. The caller frees them.
stack_holders holders_of_node(const struct profile *profile, const struct call_graph *graph,
			      uint32_t node, bool with_callees);

// A profile in which each path from a root is a stack, whose METRIC_HELD is its last step's own
// bytes. So every view of stacks can show holders. Step N is the location N and
// `stacks.items[N-1]`.
struct holder_paths {
	struct profile profile;
	struct trace_names names;
};

// It borrows from the profile. With `only_roots`, each root has the bytes of all its steps.
struct holder_paths *holder_paths_new(const struct profile *profile, bool only_roots);
void holder_paths_free(struct holder_paths **paths);

#define AUTO_HOLDER_PATHS CLEANUP(holder_paths_free)
