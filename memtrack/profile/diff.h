// Two sets of runs with their stacks matched by function name, and their regions by name.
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

// Of one stack or region.
struct cost_change {
	union {
		uint32_t node;
		uint32_t region; // an index
	};
	struct costs base, head; // the means
	float scatter[METRIC_KINDS], noise[METRIC_KINDS];
};

typedef VEC(struct cost_change) cost_changes;

struct matched_region {
	const char *name;
	bool is_in[SIDES], is_threaded;
	struct diff *alone; // the diff of only this region, which is freed with it; or NULL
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
	call_sites sites[SIDES];         // with their mean costs; both have the same nodes
	cost_changes changes;            // only stacks that differ
	VEC(struct share_change) shares; // only functions that differ; greatest change first
	VEC(struct matched_region) regions;
	size_t compared_regions;     // those that both sides have
	cost_changes region_changes; // only those of them that differ
	// A budget is a diff against nothing, so each change is the trace's own figure.
	bool is_budget;
	struct profile nothing;
	// With holders: diffs whose stacks are the roots, and the paths from them. Otherwise NULL.
	struct diff *of_roots, *of_paths;
	VEC(struct holder_paths *) holder_paths; // that those compare
	bool spares_threads;                     // a rule that lacks runs does not fail
	// For each node, a list of the stacks of `head` that end at it. An entry is a stack's index
	// plus one, and 0 ends a list.
	uint32_t *first_of_node, *next_of_stack;
};

#define diff_for_each_run(run, diff, side)                                                         \
	for (const struct profile *const *run = (diff)->runs[side].items;                          \
	     (run) < (diff)->runs[side].items + (diff)->runs[side].count; (run)++)

void diff_init(struct diff *diff, const struct runs runs[SIDES]);
void diff_init_budget(struct diff *diff, const struct profile *profile);
void diff_free(struct diff *diff);
bool diff_has(const struct diff *diff, enum metric metric);

static inline bool diff_has_several_runs(const struct diff *diff)
{
	return diff->runs[SIDE_BASE].count + diff->runs[SIDE_HEAD].count > SIDES;
}

// The first side that has traces.
static inline enum side diff_first_side(const struct diff *diff)
{
	return diff->is_budget ? SIDE_HEAD : SIDE_BASE;
}

// The diff whose stacks a `stack:` rule tests. Those of the metric `held` are the roots.
#define diff_tested_by(diff, rule)                                                                 \
	((rule)->subject == METRIC_HELD && (diff)->of_roots ? (diff)->of_roots : (diff))

// A total that rules can test; any subject but SUBJECT_SELF.
struct change diff_total(const struct diff *diff, size_t subject);
// Any other total, given how to get it from a run.
struct change diff_figure(const struct diff *diff, uint64_t (*figure)(const struct profile *run));
struct change cost_change_in(const struct cost_change *change, enum metric metric);
struct margins diff_margins(const struct diff *diff, double tests);
// The number of changes in the metric that could be chance.
size_t cost_changes_uncertain(const cost_changes *changes, enum metric metric);

// A node of the diff's tree loses its line if other stacks pass through the same function at
// another line. This adds only HEAD's stacks that end at `node` to an empty tree, where they keep
// their lines. It returns their node there, or CALL_ROOT if HEAD's first run has none.
uint32_t diff_isolate_stack(const struct diff *diff, uint32_t node, struct call_tree *tree);

// Moves the stacks whose change stands out to the front, greatest first, and returns their number.
// With a rule, those are only the ones that grew; with a `stack:` rule, the ones that fail it.
size_t diff_rank(struct diff *diff, enum metric metric, const struct threshold *rule);
// The same for the regions.
size_t diff_rank_regions(struct diff *diff, enum metric metric, const struct threshold *rule);

// The rest is shared with diff_regions.c and diff_holders.c.

// What one stack or region cost in each run.
struct run_costs {
	const struct costs *of[SIDES][MAX_RUNS];
	float variances[SIDES][MAX_RUNS][METRIC_KINDS];
};

struct cost_change diff_compare(const struct diff *diff, const struct run_costs *costs);
bool diff_differs(const struct diff *diff, const struct cost_change *change);
void diff_match_regions(struct diff *diff);
void diff_match_holders(struct diff *diff);
void diff_free_holders(struct diff *diff);
