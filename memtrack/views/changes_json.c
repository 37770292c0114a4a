#include "views/changes.h"
#include "views/report.h"

static void put_change(struct json *json, const struct costs *base, const struct costs *head)
{
	for_each_metric (metric)
		json_difference(json, metrics[metric].key, base->of[metric], head->of[metric]);
}

static void put_stacks(struct json *json, const char *key, const struct diff *diff, size_t count)
{
	json_open(json, key, '[');
	for (size_t i = 0; i < count; i++) {
		const struct stack_change *change = &diff->changes.items[i];

		json_open(json, NULL, '{');
		json_open(json, "base", '{');
		json_costs(json, &change->base);
		json_close(json, '}');
		json_open(json, "head", '{');
		json_costs(json, &change->head);
		json_close(json, '}');
		json_open(json, "change", '{');
		put_change(json, &change->base, &change->head);
		json_close(json, '}');
		json_stack(json, &diff->tree, change->node);
		json_close(json, '}');
	}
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
	bool trips = diff_trips(diff, rule);
	size_t grown = diff_rank(diff, changes_blamed_metric(diff, rule), GREATEST_GROWTH);

	json_open(json, NULL, '{');
	json_string(json, "rule", rule->text);
	json_bool(json, "failed", trips);
	put_stacks(json, "blamed_stacks", diff, trips ? MIN(grown, view->top) : 0);
	json_open(json, "blamed_functions", '[');
	vec_for_each (share, &diff->shares)
		if (rule->subject == SUBJECT_SELF && share->beyond_noise &&
		    share_exceeds(share, rule))
			put_share(json, diff, share);
	json_close(json, ']');
	json_close(json, '}');
	return trips;
}

void changes_write_json(const struct view *view, struct diff *diff, struct rules rules)
{
	const struct totals *base = &diff->base->totals, *head = &diff->head->totals;
	struct json json = {.out = view->out};
	bool failed = false;

	json_open(&json, NULL, '{');
	json_bool(&json, "complete",
		  profile_is_complete(diff->base) && profile_is_complete(diff->head));
	json_open(&json, "base", '{');
	report_json_totals(&json, diff->base);
	json_close(&json, '}');
	json_open(&json, "head", '{');
	report_json_totals(&json, diff->head);
	json_close(&json, '}');
	json_open(&json, "change", '{');
	put_change(&json, &base->costs, &head->costs);
	json_difference(&json, "peak_rss_bytes", base->peak_rss_bytes, head->peak_rss_bytes);
	json_close(&json, '}');

	json_string(&json, "metric", metrics[view->metric].name);
	json_number(&json, "changed_stacks", diff->changes.count);
	diff_rank(diff, view->metric, GREATEST_CHANGE);
	put_stacks(&json, "stacks", diff, MIN(diff->changes.count, view->top));
	json_open(&json, "functions", '[');
	for (size_t i = 0; i < MIN(diff->shares.count, view->top); i++)
		put_share(&json, diff, &diff->shares.items[i]);
	json_close(&json, ']');

	json_open(&json, "rules", '[');
	for (size_t i = 0; i < rules.count; i++)
		failed |= put_rule(&json, view, diff, &rules.items[i]);
	json_close(&json, ']');
	json_bool(&json, "failed", failed);
	json_close(&json, '}');
}
