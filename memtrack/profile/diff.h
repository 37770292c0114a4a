// Two profiles with their stacks matched by function name, and the rules that judge the change.
#pragma once

#include "profile/call_tree.h"
#include "profile/threshold.h"

// Rules test the metrics, by their own numbers, and these.
enum {
	SUBJECT_RSS = METRIC_KINDS,
	SUBJECT_SELF,
	DIFF_SUBJECTS
};

struct stack_change {
	uint32_t node;
	struct costs base, head;
};

// A function's samples as the innermost frame.
struct share_change {
	const struct call_node *node;
	double base_percent, head_percent;
	bool beyond_noise;
};

struct diff {
	const struct profile *base, *head;
	struct call_tree tree;
	call_sites base_sites, head_sites;
	VEC(struct stack_change) changes; // only stacks that differ
	VEC(struct share_change) shares;  // only functions that differ; greatest change first
};

void diff_init(struct diff *diff, const struct profile *base, const struct profile *head);
void diff_free(struct diff *diff);

static inline bool diff_has(const struct diff *diff, enum metric metric)
{
	return profile_has(diff->base, metric) && profile_has(diff->head, metric);
}

enum change_order {
	GREATEST_CHANGE,
	GREATEST_GROWTH
};

// Moves the stacks that changed, or grew, in the metric to the front, and returns their number.
size_t diff_rank(struct diff *diff, enum metric metric, enum change_order order);

// A total that rules can test; any subject but SUBJECT_SELF.
uint64_t diff_total(const struct profile *profile, size_t subject);
struct subject diff_subject(size_t subject);

bool diff_parse_rule(struct threshold *rule, const char *text);
// Whether the rule can be judged at all. Logs why not.
bool diff_can_judge(const struct diff *diff, const struct threshold *rule);
bool diff_trips(const struct diff *diff, const struct threshold *rule);
// Whether a function's share grew by the rule's amount, noise aside.
bool share_exceeds(const struct share_change *share, const struct threshold *rule);
