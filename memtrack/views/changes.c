#include "views/changes.h"

#include <ctype.h>

#include "views/amount.h"
#include "views/flame.h"
#include "views/report.h"
#include "views/summary.h"

enum metric changes_blamed_metric(const struct diff *diff, const struct threshold *rule)
{
	if (rule->subject < METRIC_KINDS)
		return (enum metric)rule->subject;
	return rule->subject == SUBJECT_RSS && diff_has(diff, METRIC_PEAK) ? METRIC_PEAK
									   : METRIC_SAMPLES;
}

static void put_total(struct document *document, const char *title, uint64_t base, uint64_t head,
		      enum unit unit)
{
	TABLE_CELLS(document, document_format(document, "%c%s", toupper(*title), title + 1),
		    amount(base, unit).text, amount(head, unit).text,
		    amount_change(base, head, unit).text, amount_relative_change(base, head).text);
}

static void put_totals(struct document *document, const struct diff *diff)
{
	const struct totals *base = &diff->base->totals, *head = &diff->head->totals;

	table_begin(document, "lrrrr");
	TABLE_CELLS(document, "", "base", "head", "change", "%");
	for_each_metric (metric)
		if (diff_has(diff, metric))
			put_total(document, metrics[metric].title, base->costs.of[metric],
				  head->costs.of[metric], metrics[metric].unit);
	if (diff->head->filter->suppressions)
		put_total(document, "suppressed leaks", base->suppressed_bytes,
			  head->suppressed_bytes, UNIT_BYTES);
	if (diff_has(diff, METRIC_SAMPLES)) {
		put_total(document, "wall time", profile_wall_ns(diff->base),
			  profile_wall_ns(diff->head), UNIT_NANOSECONDS);
		put_total(document, "user time", base->user_ns, head->user_ns, UNIT_NANOSECONDS);
		put_total(document, "system time", base->system_ns, head->system_ns,
			  UNIT_NANOSECONDS);
	}
	if (base->peak_rss_bytes && head->peak_rss_bytes)
		put_total(document, "peak RSS", base->peak_rss_bytes, head->peak_rss_bytes,
			  UNIT_BYTES);
	table_end(document);
}

static void put_stacks(struct document *document, struct diff *diff, enum metric metric,
		       enum change_order order)
{
	size_t count = diff_rank(diff, metric, order), shown = MIN(count, document->view->top);
	enum unit unit = metrics[metric].unit;

	if (!count)
		return;
	document_heading(document, "Stacks %s %s (%zu of %s)",
			 order == GREATEST_GROWTH ? "to blame for" : "that changed most in",
			 metrics[metric].title, shown, COUNT(count));
	for (size_t i = 0; i < shown; i++) {
		const struct stack_change *change = &diff->changes.items[i];
		uint64_t base = change->base.of[metric], head = change->head.of[metric];

		document_stack(document, amount_change(base, head, unit).text,
			       document_format(document, "from %s to %s", amount(base, unit).text,
					       amount(head, unit).text),
			       &diff->tree, change->node);
	}
}

static void put_shares(struct document *document, const struct diff *diff)
{
	if (!diff->shares.count)
		return;
	document_heading(document, "Functions whose share of the samples changed most");
	table_begin(document, "rrrll");
	TABLE_CELLS(document, "base", "head", "change", "noise", "function (self)");
	for (size_t i = 0; i < MIN(diff->shares.count, view_table_rows(document->view)); i++) {
		const struct share_change *share = &diff->shares.items[i];

		TABLE_CELLS(document, document_format(document, "%.1f%%", share->base_percent),
			    document_format(document, "%.1f%%", share->head_percent),
			    document_format(document, "%+.1f pp",
					    share->head_percent - share->base_percent),
			    share->beyond_noise ? "beyond" : "within",
			    document_code(document, call_node_name(&diff->tree, share->node)));
	}
	table_end(document);
}

static const char *share_finding(struct document *document, const struct diff *diff,
				 const struct threshold *rule, bool trips)
{
	const char *finding = NULL;

	vec_for_each (share, &diff->shares)
		if (share_exceeds(share, rule) && share->beyond_noise == trips)
			finding = document_format(
				document, "%s%s%s grew from %.1f%% to %.1f%%",
				finding ? finding : "", finding ? "; " : "",
				document_code(document, call_node_name(&diff->tree, share->node)),
				share->base_percent, share->head_percent);
	if (!finding)
		return "no function's share grew that much";
	return trips ? finding
		     : document_format(document, "%s, which is within sampling noise", finding);
}

static bool put_verdict(struct document *document, const struct diff *diff,
			const struct threshold *rule)
{
	uint64_t base = diff_total(diff->base, rule->subject);
	uint64_t head = diff_total(diff->head, rule->subject);
	bool trips = diff_trips(diff, rule);
	const char *finding =
		rule->subject == SUBJECT_SELF
			? share_finding(document, diff, rule, trips)
			: document_format(
				  document, "the change is %s (%s)",
				  amount_change(base, head, diff_subject(rule->subject).unit).text,
				  amount_relative_change(base, head).text);

	document_verdict(document, trips, rule->text, finding);
	return trips;
}

// Without a choice of metric, a change is shown in the first one that has any.
static enum metric changed_metric(const struct view *view, struct diff *diff)
{
	for_each_metric (metric)
		if (!view->metric_was_chosen && diff_has(diff, metric) &&
		    diff_rank(diff, metric, GREATEST_CHANGE))
			return metric;
	return view->metric;
}

void changes_write(const struct view *view, struct diff *diff, struct rules rules)
{
	AUTO_DOCUMENT struct document document = {.view = view};
	AUTO_FREE char *filter = summary_filter(diff->head->filter);
	bool blamed[METRIC_KINDS] = {0}, any_blamed = false;

	document_heading(&document, "%s of %s%s%s", diff_has(diff, METRIC_SAMPLES) ? "CPU" : "Heap",
			 document_command(&document, profile_command(diff->head)),
			 *filter ? ", only " : "", document_code(&document, filter));
	put_totals(&document, diff);
	report_caveats(&document, diff->base, "The base trace");
	report_caveats(&document, diff->head, "The head trace");
	for (size_t i = 0; i < rules.count; i++)
		if (put_verdict(&document, diff, &rules.items[i]))
			any_blamed = blamed[changes_blamed_metric(diff, &rules.items[i])] = true;
	if (!diff->changes.count)
		document_paragraph(&document, TONE_PLAIN, "No differences in any stack.");
	put_shares(&document, diff);
	for_each_metric (metric)
		if (blamed[metric])
			put_stacks(&document, diff, metric, GREATEST_GROWTH);
	if (!any_blamed || (view->metric_was_chosen && !blamed[view->metric]))
		put_stacks(&document, diff, changed_metric(view, diff), GREATEST_CHANGE);
}

// A stack is as wide as the greater of its two costs, so that one which has gone is still drawn.
static uint64_t *greater_costs(const struct diff *diff, enum metric metric)
{
	call_sites sites = {0};

	vec_for_each (site, &diff->head_sites)
		vec_push(&sites, *site);
	vec_for_each (change, &diff->changes) {
		struct call_site shrinkage = {.node = change->node};
		uint64_t base = change->base.of[metric];

		shrinkage.costs.of[metric] = base - MIN(base, change->head.of[metric]);
		vec_push(&sites, shrinkage);
	}

	uint64_t *costs = call_tree_inclusive(&diff->tree, &sites, metric);

	vec_free(&sites);
	return costs;
}

void changes_write_svg(const struct view *view, struct diff *diff, MAYBE_UNUSED struct rules rules)
{
	const struct metric_info *metric = &metrics[view->metric];
	const struct profile *suspect = profile_is_complete(diff->base) ? diff->head : diff->base;
	AUTO_FREE uint64_t *widths = greater_costs(diff, view->metric);
	AUTO_FREE uint64_t *base =
		call_tree_inclusive(&diff->tree, &diff->base_sites, view->metric);
	AUTO_FREE uint64_t *head =
		call_tree_inclusive(&diff->tree, &diff->head_sites, view->metric);
	AUTO_FREE char *title = xasprintf("Change in %s: %s (%s)", metric->title,
					  amount_change(*base, *head, metric->unit).text,
					  amount_relative_change(*base, *head).text);
	AUTO_FREE char *warning =
		xasprintf("The %s trace is incomplete: %s.",
			  suspect == diff->base ? "base" : "head", suspect->outcome->incomplete);

	flame_write(view->out,
		    &(struct flame){
			    .tree = &diff->tree,
			    .widths = widths,
			    .base = base,
			    .head = head,
			    .unit = metric->unit,
			    .title = title,
			    .subtitle = "Red grew and blue shrank. A stack is as wide as the "
					"greater of its two costs.",
			    .warning = profile_is_complete(suspect) ? NULL : warning,
		    });
}
