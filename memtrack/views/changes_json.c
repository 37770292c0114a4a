#include "views/changes.h"
#include "views/holders_json.h"
#include "views/report.h"

static void put_change(struct json *json, const struct diff *diff, enum metric metric,
		       struct change change)
{
	const struct profile *poorer = profile_has(diff->base, metric) ? diff->head : diff->base;

	json_cost(json, poorer, metric, change.head - change.base);
}

// The side's first run, with the means of all its runs in place of what rules can test.
static void put_side(struct json *json, const struct diff *diff, enum side side)
{
	struct profile mean = *diff->runs[side].items[0];

	for (size_t subject = 0; subject <= SUBJECT_RSS; subject++) {
		struct change total = diff_total(diff, subject);

		*(subject == SUBJECT_RSS ? &mean.totals.peak_rss_bytes
					 : &mean.totals.costs.of[subject]) =
			(uint64_t)(side == SIDE_BASE ? total.base : total.head);
	}
	json_open(json, side == SIDE_BASE ? "base" : "head", '{');
	json_number(json, "runs", diff->runs[side].count);
	report_json_totals(json, &mean);
	json_close(json, '}');
}

// The costs of both sides and their change. In a budget, only the trace's own costs.
static void put_costs(struct json *json, const struct diff *diff, const struct cost_change *change,
		      enum scope scope)
{
	__auto_type put = scope == SCOPE_REGION ? json_region_costs : json_costs;

	if (diff->is_budget) {
		put(json, diff->head, &change->head);
		return;
	}
	json_open(json, "base", '{');
	put(json, diff->base, &change->base);
	json_close(json, '}');
	json_open(json, "head", '{');
	put(json, diff->head, &change->head);
	json_close(json, '}');
	json_open(json, "change", '{');
	for_each_metric (metric)
		if (scope != SCOPE_REGION || region_has_metric(metric))
			put_change(json, diff, metric, cost_change_in(change, metric));
	json_close(json, '}');
}

static void put_stacks(struct json *json, const char *key, const struct diff *diff, size_t count)
{
	json_open(json, key, '[');
	for (size_t i = 0; i < count; i++) {
		json_open(json, NULL, '{');
		put_costs(json, diff, &diff->changes.items[i], SCOPE_STACK);
		json_stack(json, &diff->tree, diff->changes.items[i].node);
		json_close(json, '}');
	}
	json_close(json, ']');
}

static void put_regions(struct json *json, const char *key, const struct diff *diff, size_t count)
{
	json_open(json, key, '[');
	for (size_t i = 0; i < count; i++) {
		const struct cost_change *change = &diff->region_changes.items[i];

		json_open(json, NULL, '{');
		json_string(json, "name", diff->regions.items[change->region].name);
		put_costs(json, diff, change, SCOPE_REGION);
		json_close(json, '}');
	}
	json_close(json, ']');
}

static void put_lone_regions(struct json *json, const char *key, const struct diff *diff,
			     enum side lacking)
{
	json_open(json, key, '[');
	vec_for_each (region, &diff->regions)
		if (!region->is_in[lacking])
			json_string(json, NULL, region->name);
	json_close(json, ']');
}

static void put_share(struct json *json, const struct diff *diff, const struct share_change *share)
{
	json_open(json, NULL, '{');
	json_string(json, "function", call_node_name(&diff->tree, share->node));
	json_real(json, "base_percent", share->base_percent);
	json_real(json, "head_percent", share->head_percent);
	json_bool(json, "beyond_noise", share->beyond_noise);
	json_close(json, '}');
}

static bool put_rule(struct json *json, const struct view *view, struct diff *diff,
		     const struct threshold *rule)
{
	struct ruling ruling = gate_judge(diff, rule);
	bool trips = ruling.fails;
	enum metric metric = changes_blamed_metric(diff, rule);
	bool by_region = rule->scope == SCOPE_REGION;
	size_t grown = (by_region ? diff_rank_regions : diff_rank)(diff, metric, rule);

	json_open(json, NULL, '{');
	json_string(json, "rule", rule->text);
	json_bool(json, "failed", trips);
	json_bool(json, "within_noise", ruling.is_within_noise);
	json_real(json, "margin", ruling.margin);
	json_bool(json, "spared", ruling.is_spared);
	put_stacks(json, "blamed_stacks", diff, trips && !by_region ? MIN(grown, view->top) : 0);
	put_regions(json, "blamed_regions", diff, trips && by_region ? grown : 0);
	json_changed_holders(json, "blamed_holders", diff, rule,
			     trips && metric == METRIC_HELD ? view->top : 0);
	json_open(json, "blamed_functions", '[');
	vec_for_each (share, &diff->shares)
		if (rule->subject == SUBJECT_SELF && share->beyond_noise &&
		    share_exceeds(share, rule))
			put_share(json, diff, share);
	json_close(json, ']');
	json_close(json, '}');
	return trips;
}

void changes_json_rules(struct json *json, const struct view *view, struct diff *diff,
			struct rules rules)
{
	bool failed = false;

	json_open(json, "rules", '[');
	for (size_t i = 0; i < rules.count; i++)
		failed |= put_rule(json, view, diff, &rules.items[i]);
	json_close(json, ']');
	json_bool(json, "failed", failed);
}

void changes_write_json(const struct view *view, struct diff *diff, struct rules rules)
{
	struct change rss = diff_total(diff, SUBJECT_RSS);
	struct json json = {.out = view->out};
	bool complete = true;

	for (enum side side = 0; side < SIDES; side++)
		diff_for_each_run (run, diff, side)
			complete &= profile_is_complete(*run);
	json_open(&json, NULL, '{');
	json_bool(&json, "complete", complete);
	put_side(&json, diff, SIDE_BASE);
	put_side(&json, diff, SIDE_HEAD);
	json_open(&json, "change", '{');
	for_each_metric (metric)
		put_change(&json, diff, metric, diff_total(diff, metric));
	json_signed(&json, "peak_rss_bytes", rss.head - rss.base);
	json_close(&json, '}');

	json_string(&json, "metric", metrics[view->metric].name);
	json_number(&json, "changed_stacks", diff->changes.count);
	diff_rank(diff, view->metric, NULL);
	put_stacks(&json, "stacks", diff, MIN(diff->changes.count, view->top));
	json_open(&json, "functions", '[');
	for (size_t i = 0; i < MIN(diff->shares.count, view->top); i++)
		put_share(&json, diff, &diff->shares.items[i]);
	json_close(&json, ']');

	json_changed_holders(&json, "holders", diff, NULL, view->top);
	diff_rank_regions(diff, view->metric, NULL);
	put_regions(&json, "regions", diff, diff->region_changes.count);
	put_lone_regions(&json, "new_regions", diff, SIDE_BASE);
	put_lone_regions(&json, "removed_regions", diff, SIDE_HEAD);
	changes_json_rules(&json, view, diff, rules);
	json_close(&json, '}');
}
