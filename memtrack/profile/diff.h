// Two sets of runs with their stacks matched by function name, and the rules that judge the change.
#pragma once

#include "profile/call_tree.h"
#include "profile/rounds.h"
#include "profile/significance.h"

// Rules test the metrics, by their own numbers, and these.
enum {
	SUBJECT_RSS = METRIC_KINDS,
	SUBJECT_SELF,
	DIFF_SUBJECTS
};

enum {
	MAX_RUNS = 100 // a side
};

struct runs {
	const struct profile *items[MAX_RUNS];
	size_t count;
};

struct stack_change {
	uint32_t node;
	struct costs base, head; // the means
	float scatter[METRIC_KINDS], noise[METRIC_KINDS];
};

// A function's samples as the innermost frame.
struct share_change {
	const struct call_node *node;
	double base_percent, head_percent;
	bool beyond_noise;
};

struct diff {
	struct runs runs[SIDES];
	const struct profile *base, *head; // the first run of each side
	struct call_tree tree;
	call_sites sites[SIDES];          // with their mean costs; both have the same nodes
	VEC(struct stack_change) changes; // only stacks that differ
	VEC(struct share_change) shares;  // only functions that differ; greatest change first
	// For each node, a list of the stacks of `head` that end at it. An entry is a stack's index
	// plus one, and 0 ends a list.
	uint32_t *first_of_node, *next_of_stack;
};

#define diff_for_each_run(run, diff, side)                                                         \
	for (const struct profile *const *run = (diff)->runs[side].items;                          \
	     (run) < (diff)->runs[side].items + (diff)->runs[side].count; (run)++)

void diff_init(struct diff *diff, const struct runs runs[SIDES]);
void diff_free(struct diff *diff);
bool diff_has(const struct diff *diff, enum metric metric);

static inline bool diff_has_several_runs(const struct diff *diff)
{
	return diff->runs[SIDE_BASE].count + diff->runs[SIDE_HEAD].count > SIDES;
}

// A total that rules can test; any subject but SUBJECT_SELF.
struct change diff_total(const struct diff *diff, size_t subject);
// Any other total, given how to get it from a run.
struct change diff_figure(const struct diff *diff, uint64_t (*figure)(const struct profile *run));
struct change stack_change_in(const struct stack_change *change, enum metric metric);
struct margins diff_margins(const struct diff *diff, double tests);
// The number of stacks whose change in the metric could be chance.
size_t diff_uncertain_stacks(const struct diff *diff, enum metric metric);

// A node of the diff's tree loses its line if other stacks pass through the same function at
// another line. This adds only HEAD's stacks that end at `node` to an empty tree, where they keep
// their lines. It returns their node there, or CALL_ROOT if HEAD's first run has none.
uint32_t diff_isolate_stack(const struct diff *diff, uint32_t node, struct call_tree *tree);

// Moves the stacks whose change stands out to the front, greatest first, and returns their number.
// With a rule, those are only the ones that grew; with a `stack:` rule, the ones that fail it.
size_t diff_rank(struct diff *diff, enum metric metric, const struct threshold *rule);
