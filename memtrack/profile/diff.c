#include "profile/diff.h"

#include <math.h>

#include "util/log.h"

// In standard errors. Chance alone gives one function a growth this large once in 4,000 diffs,
// which leaves room for the dozens of functions that each diff tests.
#define NOISE_LIMIT 3.5

static void match_stacks(struct diff *diff)
{
	AUTO_FREE const struct call_site **in_base =
		xcalloc(diff->tree.nodes.count, sizeof(void *));
	static const struct costs nothing;

	vec_for_each (site, &diff->base_sites)
		in_base[site->node] = site;
	vec_for_each (site, &diff->head_sites) {
		const struct call_site *old = TAKE_PTR(in_base[site->node]);
		struct stack_change change = {site->node, old ? old->costs : nothing, site->costs};

		if (memcmp(&change.base, &change.head, sizeof(change.base)) != 0)
			vec_push(&diff->changes, change);
	}
	vec_for_each (site, &diff->base_sites)
		if (in_base[site->node])
			vec_push(&diff->changes,
				 (struct stack_change){site->node, site->costs, nothing});
}

static int compare_shares(const void *left, const void *right)
{
	const struct share_change *a = left, *b = right;
	double first = fabs(a->head_percent - a->base_percent);
	double second = fabs(b->head_percent - b->base_percent);

	if (first != second)
		return first < second ? 1 : -1;
	return (a->node > b->node) - (a->node < b->node);
}

// A two-proportion z-test on each function's samples.
static void match_shares(struct diff *diff)
{
	double base_total = (double)diff->base->totals.costs.of[METRIC_SAMPLES];
	double head_total = (double)diff->head->totals.costs.of[METRIC_SAMPLES];

	if (!base_total || !head_total)
		return;

	function_costs base = call_tree_functions(&diff->tree, &diff->base_sites, METRIC_SAMPLES);
	function_costs head = call_tree_functions(&diff->tree, &diff->head_sites, METRIC_SAMPLES);

	for (size_t name = 0; name < head.count; name++) {
		double before = (double)base.items[name].self,
		       after = (double)head.items[name].self;
		double change = after / head_total - before / base_total;
		double pooled = (before + after) / (base_total + head_total);
		double error = sqrt(pooled * (1 - pooled) * (1 / base_total + 1 / head_total));

		if (change != 0)
			vec_push(&diff->shares,
				 (struct share_change){(after ? head : base).items[name].node,
						       100 * before / base_total,
						       100 * after / head_total,
						       fabs(change) > NOISE_LIMIT * error});
	}
	if (diff->shares.count)
		qsort(diff->shares.items, diff->shares.count, sizeof(*diff->shares.items),
		      compare_shares);
	vec_free(&base);
	vec_free(&head);
}

void diff_init(struct diff *diff, const struct profile *base, const struct profile *head)
{
	*diff = (struct diff){.base = base, .head = head};
	call_tree_init(&diff->tree, MERGE_ACROSS_BUILDS);
	// HEAD goes first, so that the files and lines shown are today's.
	diff->head_sites = call_tree_add(&diff->tree, head);
	diff->base_sites = call_tree_add(&diff->tree, base);
	match_stacks(diff);
	match_shares(diff);
}

void diff_free(struct diff *diff)
{
	call_tree_free(&diff->tree);
	vec_free(&diff->base_sites);
	vec_free(&diff->head_sites);
	vec_free(&diff->changes);
	vec_free(&diff->shares);
}

struct ranking {
	enum metric metric;
	enum change_order order;
};

static uint64_t weight(const struct stack_change *change, const struct ranking *ranking)
{
	uint64_t base = change->base.of[ranking->metric], head = change->head.of[ranking->metric];

	if (head >= base)
		return head - base;
	return ranking->order == GREATEST_CHANGE ? base - head : 0;
}

static int compare_changes(const void *left, const void *right, void *ranking)
{
	const struct stack_change *a = left, *b = right;
	uint64_t first = weight(a, ranking), second = weight(b, ranking);

	if (first != second)
		return first < second ? 1 : -1;
	return (a->node > b->node) - (a->node < b->node);
}

size_t diff_rank(struct diff *diff, enum metric metric, enum change_order order)
{
	struct ranking ranking = {metric, order};
	size_t count = 0;

	if (diff->changes.count)
		qsort_r(diff->changes.items, diff->changes.count, sizeof(*diff->changes.items),
			compare_changes, &ranking);
	vec_for_each (change, &diff->changes)
		count += weight(change, &ranking) > 0;
	return count;
}

uint64_t diff_total(const struct profile *profile, size_t subject)
{
	return subject < METRIC_KINDS ? profile->totals.costs.of[subject]
				      : profile->totals.peak_rss_bytes;
}

struct subject diff_subject(size_t subject)
{
	if (subject < METRIC_KINDS)
		return (struct subject){metrics[subject].name, metrics[subject].unit};
	return subject == SUBJECT_RSS ? (struct subject){"rss", UNIT_BYTES}
				      : (struct subject){"self", UNIT_SHARE};
}

bool diff_parse_rule(struct threshold *rule, const char *text)
{
	struct subject subjects[DIFF_SUBJECTS];

	for (size_t i = 0; i < DIFF_SUBJECTS; i++)
		subjects[i] = diff_subject(i);
	return threshold_parse(rule, text, subjects, DIFF_SUBJECTS);
}

static bool can_judge_side(const struct profile *profile, const struct threshold *rule)
{
	bool by_share = rule->subject == SUBJECT_SELF;

	if (!profile_is_complete(profile)) {
		log_error("the rule '%s' cannot be judged, because %s is incomplete: %s; record it "
			  "again",
			  rule->text, profile->path, profile->outcome->incomplete);
		return false;
	}
	if (rule->subject == SUBJECT_RSS) {
		if (!profile->totals.peak_rss_bytes)
			log_error("%s has no reading of RSS; record it again", profile->path);
		return profile->totals.peak_rss_bytes;
	}
	if (!profile_require(profile, by_share ? METRIC_SAMPLES : (enum metric)rule->subject))
		return false;
	if (profile->info->flags & TRACE_HAS_REGIONS && !profile->regions.list.count) {
		log_error(
			"%s was recorded with --regions but none was started, so it holds nothing "
			"to judge; mark a region, or record without --regions",
			profile->path);
		return false;
	}
	if (by_share && !profile->totals.costs.of[METRIC_SAMPLES]) {
		log_error("%s has no samples to judge '%s' by; run for longer, or raise --freq",
			  profile->path, rule->text);
		return false;
	}
	return true;
}

bool diff_can_judge(const struct diff *diff, const struct threshold *rule)
{
	if (!can_judge_side(diff->base, rule) || !can_judge_side(diff->head, rule))
		return false;
	if (rule->subject != METRIC_SAMPLES ||
	    diff->base->info->sample_hz == diff->head->info->sample_hz)
		return true;
	log_error(
		"the traces were sampled at %u and %u Hz, so their samples do not compare; record "
		"both with one --freq",
		diff->base->info->sample_hz, diff->head->info->sample_hz);
	return false;
}

bool share_exceeds(const struct share_change *share, const struct threshold *rule)
{
	return threshold_trips_points(rule, share->head_percent - share->base_percent);
}

bool diff_trips(const struct diff *diff, const struct threshold *rule)
{
	if (rule->subject != SUBJECT_SELF)
		return threshold_trips(rule, diff_total(diff->base, rule->subject),
				       diff_total(diff->head, rule->subject));
	vec_for_each (share, &diff->shares)
		if (share->beyond_noise && share_exceeds(share, rule))
			return true;
	return false;
}
