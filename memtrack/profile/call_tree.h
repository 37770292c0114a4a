// A profile's stacks merged by name, with inlined functions as frames of their own. Two profiles
// can go into one tree, which is how a diff matches them. The tree borrows from the profiles.
#pragma once

#include "profile/profile.h"

enum merge_by {
	MERGE_BY_LINE,
	MERGE_BY_FUNCTION,
	MERGE_ACROSS_BUILDS, // by function, without the suffixes that compilers make up
};

enum {
	CALL_ROOT = 0
};

struct call_node {
	uint32_t parent; // a lower index
	uint32_t name;
	uint32_t label;       // equal for frames that the tree does not tell apart
	uint32_t function;    // by line: equal for one name in one file or module; otherwise `name`
	uint8_t origin;       // which of the added profiles made the node
	bool several_places;  // it merges frames whose lines, or unnamed addresses, differ
	uint32_t first_child; // 0 if it has none
	// Where that profile first had it. NULL for the root, "[truncated]" and "[no stack]".
	const struct trace_frame *frame;
	const struct trace_location *location;
};

// A whole stack, by its innermost node, and what it cost.
struct call_site {
	uint32_t node;
	struct costs costs;
	float variance[METRIC_KINDS]; // in a sampled trace
};

typedef VEC(struct call_site) call_sites;

struct call_tree {
	enum merge_by merge_by;
	uint8_t profile_count;
	bool has_interpreted; // frames
	struct string_table names, labels, functions;
	struct map later_children; // parent and label to node, for all but first children
	VEC(struct call_node) nodes;
};

void call_tree_init(struct call_tree *tree, enum merge_by merge_by);
// Returns the profile's sites, one a node. The caller frees them. If `nodes` is not NULL, it gets
// the node of each of the profile's stacks.
call_sites call_tree_add(struct call_tree *tree, const struct profile *profile, uint32_t *nodes);
// Adds any stacks of a profile, and replaces each id with its node.
void call_tree_add_stacks(struct call_tree *tree, const struct trace_names *names, uint32_t *stacks,
			  size_t count);
// Adds one stack and returns its node, in time that depends only on the stack's depth. All that is
// added this way counts as one profile.
uint32_t call_tree_add_one(struct call_tree *tree, const struct trace_names *names, uint32_t stack);
void call_tree_free(struct call_tree *tree);

// What a tree would call the frame. The caller frees it.
char *call_frame_name(enum merge_by merge_by, const struct trace_location *location,
		      const struct trace_frame *frame);

static inline const char *call_node_name(const struct call_tree *tree, const struct call_node *node)
{
	return string_table_text(&tree->names, node->name);
}

// Walks from a node out to, but not including, the root.
#define call_tree_for_each_caller(node, tree, index)                                               \
	for (const struct call_node *node = &(tree)->nodes.items[index];                           \
	     (node) != (tree)->nodes.items; (node) = &(tree)->nodes.items[(node)->parent])

// Whether the stack that ends at a node stops short.
bool call_tree_is_truncated(const struct call_tree *tree, uint32_t node);
// Each node's cost with that of all below it, without what shrank. The caller frees the array.
uint64_t *call_tree_inclusive(const struct call_tree *tree, const call_sites *sites,
			      enum metric metric);
// Dearest first; ties fall to the other metrics.
void call_sites_sort(call_sites *sites, enum metric metric);
// Puts in that order only the first `count`, at least one, of the sites that cost anything. Returns
// how many do.
size_t call_sites_rank(call_sites *sites, enum metric metric, size_t count);

struct function_cost {
	const struct call_node *node; // its dearest use as a leaf, or else any
	wide self, inclusive;
};

typedef VEC(struct function_cost) function_costs;

enum grouping {
	GROUP_BY_NAME,
	GROUP_BY_FUNCTION, // tells apart two functions of one name
	GROUP_BY_LINE,     // these two need a tree that is merged by line
};

// Indexed by the group's id. A recursive function counts once in each stack. The caller frees them.
function_costs call_tree_functions(const struct call_tree *tree, const call_sites *sites,
				   enum metric metric, enum grouping grouping);
// The same without inclusive costs, which are most of the work.
function_costs call_tree_innermost(const struct call_tree *tree, const call_sites *sites,
				   enum metric metric, enum grouping grouping);
// Dearest first, without the functions that cost nothing.
void function_costs_sort(function_costs *functions, bool by_self);

// The tree of a single profile.
struct call_graph {
	struct call_tree tree;
	call_sites sites;
	uint32_t *nodes; // of each of the profile's stacks
	// With holders, each node's list of `holders.stacks`. An entry is an index plus one.
	uint32_t *first_held, *next_held;
};

struct call_graph call_graph_new(const struct profile *profile, enum merge_by merge_by);
void call_graph_free(struct call_graph *graph);

#define AUTO_CALL_GRAPH CLEANUP(call_graph_free)
