#include "views/changes.h"

#include <ctype.h>
#include <math.h>

#include "views/amount.h"
#include "views/caveats.h"
#include "views/flame.h"
#include "views/holders_text.h"
#include "views/missing_names.h"
#include "views/summary.h"

const char changes_threads_warning[] =
	"the peak of a threaded program depends on how its threads happen to overlap, and one run "
	"a "
	"side cannot show how much it varies; add runs with --base and --head, or the Action's "
	"`runs`";

const char changes_names_warning[] =
	"stacks are matched by name, so the rule cannot tell the program's unnamed functions "
	"apart; give its symbols with --debug-dir";

enum metric changes_blamed_metric(const struct diff *diff, const struct threshold *rule)
{
	if (rule->subject < METRIC_KINDS)
		return (enum metric)rule->subject;
	return rule->subject == SUBJECT_RSS && diff_has(diff, METRIC_PEAK) ? METRIC_PEAK
									   : METRIC_SAMPLES;
}

// What a change of this size means, where there is any noise to compare it with.
static const char *standing(const struct diff *diff, const struct change *change)
{
	struct margins margins = diff_margins(diff, 1);

	if (!change_margin(change, margins) || change->base == change->head)
		return "";
	return change_stands_out(change, margins) ? "stands out" : "within noise";
}

static void put_total(struct document *document, const struct diff *diff, const char *title,
		      struct change change, enum unit unit)
{
	TABLE_CELLS(document, document_format(document, "%c%s", toupper(*title), title + 1),
		    amount(change.base, unit).text, amount(change.head, unit).text,
		    amount_change(change.base, change.head, unit).text,
		    amount_relative_change(change.base, change.head).text, standing(diff, &change));
}

static uint64_t suppressed_bytes(const struct profile *run)
{
	return run->totals.suppressed_bytes;
}

static uint64_t user_ns(const struct profile *run)
{
	return run->totals.user_ns;
}

static uint64_t system_ns(const struct profile *run)
{
	return run->totals.system_ns;
}

// Over a whole recording, live bytes and growth mostly repeat what was live at exit.
static bool is_worth_a_row(const struct view *view, const struct diff *diff, struct rules rules,
			   enum metric metric)
{
	bool is_asked_for = view->metric == metric;

	for (size_t i = 0; i < rules.count; i++)
		is_asked_for |= rules.items[i].subject == metric;
	return diff_has(diff, metric) &&
	       (is_asked_for || (metric != METRIC_LIVE && metric != METRIC_GROWTH) ||
		window_is_requested(&diff->head->filter->times));
}

static void put_totals(struct document *document, const struct diff *diff, struct rules rules)
{
	struct change rss = diff_total(diff, SUBJECT_RSS);

	table_begin(document, "lrrrrl");
	TABLE_CELLS(document, "", "base", "head", "change", "%", "");
	for_each_metric (metric)
		if (is_worth_a_row(document->view, diff, rules, metric))
			put_total(document, diff,
				  metric != METRIC_LEAKED          ? metrics[metric].title
				  : profile_still_runs(diff->head) ? "live at end"
								   : "live at exit",
				  diff_total(diff, metric), metrics[metric].unit);
	if (diff->head->filter->suppressions)
		put_total(document, diff, "suppressed leaks", diff_figure(diff, suppressed_bytes),
			  UNIT_BYTES);
	if (diff_has(diff, METRIC_SAMPLES)) {
		put_total(document, diff, "wall time", diff_figure(diff, profile_wall_ns),
			  UNIT_NANOSECONDS);
		put_total(document, diff, "user time", diff_figure(diff, user_ns),
			  UNIT_NANOSECONDS);
		put_total(document, diff, "system time", diff_figure(diff, system_ns),
			  UNIT_NANOSECONDS);
	}
	if (rss.base && rss.head)
		put_total(document, diff, "peak RSS", rss, UNIT_BYTES);
	table_end(document);
	if (diff_has_several_runs(diff))
		document_paragraph(document, TONE_FAINT, "These are the means of %s and %s.",
				   amount_of(diff->runs[SIDE_BASE].count, "base run").text,
				   amount_of(diff->runs[SIDE_HEAD].count, "head run").text);
}

// Further runs of a side have the first one's caveats, unless they lack something that it has.
static void put_caveats(struct document *document, const struct diff *diff, enum side side)
{
	const char *name = side == SIDE_BASE ? "base" : "head";
	const struct runs *runs = &diff->runs[side];
	AUTO_FREE char *first_gaps = caveats_of_gaps(runs->items[0], "");

	caveats_write(document, runs->items[0], document_format(document, "The %s trace", name));
	for (size_t i = 1; i < runs->count; i++) {
		AUTO_FREE char *gaps = caveats_of_gaps(runs->items[i], "");

		if (*gaps && (!*first_gaps || !profile_is_complete(runs->items[i])))
			caveats_write(document, runs->items[i],
				      document_format(document, "Run %zu of the %s", i + 1, name));
	}
}

const char *changes_figure(struct document *document, struct change change, enum unit unit)
{
	return document_format(document, "%s%s%s", amount(change.head, unit).text,
			       change.noise ? " " : "",
			       change.noise ? amount_error(change.noise, unit).text : "");
}

// The region that the diff is of, if a `region:` rule has picked it out.
static const char *in_region(struct document *document, const struct diff *diff,
			     const struct threshold *rule)
{
	if (!rule || rule->scope != SCOPE_REGION || !diff->regions.count)
		return "";
	return document_format(document, " in %s",
			       document_code(document, diff->regions.items[0].name));
}

void changes_put_stacks(struct document *document, struct diff *diff, enum metric metric,
			const struct threshold *rule)
{
	size_t count = diff_rank(diff, metric, rule), shown = MIN(count, document->view->top);
	enum unit unit = metrics[metric].unit;

	// A stack with under a hundredth of the first one's cost does not explain a broken budget.
	while (diff->is_budget && rule->scope != SCOPE_STACK && !document->view->top_was_chosen &&
	       shown > 1 &&
	       cost_of(&diff->changes.items[shown - 1].head, metric) * 100 <
		       cost_of(&diff->changes.items[0].head, metric))
		shown--;
	if (!count) {
		if (!diff->is_budget && cost_changes_uncertain(&diff->changes, metric))
			document_paragraph(
				document, TONE_PLAIN,
				"No single stack's change in %s stands out from the noise.",
				summary_metric_title(diff->head, metric));
		return;
	}
	document_heading(document, "Stacks %s %s%s (%zu of %s)",
			 rule ? "to blame for" : "that changed most in",
			 rule && rule->scope == SCOPE_STACK
				 ? document_code(document, rule->text)
				 : summary_metric_title(diff->head, metric),
			 in_region(document, diff, rule), shown, COUNT(count));
	for (size_t i = 0; i < shown; i++) {
		struct change change = cost_change_in(&diff->changes.items[i], metric);
		uint32_t node = diff->changes.items[i].node;
		struct call_tree alone;

		if (diff->is_budget) {
			document_stack(
				document, changes_figure(document, change, unit),
				amount_percent(change.head, diff_total(diff, metric).head).text,
				&diff->tree, node);
			continue;
		}
		call_tree_init(&alone, MERGE_ACROSS_BUILDS);

		uint32_t isolated = diff_isolate_stack(diff, node, &alone);

		document_stack(document, amount_change(change.base, change.head, unit).text,
			       document_format(document, "from %s to %s",
					       amount(change.base, unit).text,
					       amount(change.head, unit).text),
			       isolated ? &alone : &diff->tree, isolated ?: node);
		call_tree_free(&alone);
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

static const char *each_finding(struct document *document, struct diff *diff,
				const struct threshold *rule, struct ruling ruling)
{
	enum metric metric = (enum metric)rule->subject;
	bool by_region = rule->scope == SCOPE_REGION;
	const char *noun = by_region ? "region" : metric == METRIC_HELD ? "holder" : "stack";
	const char *deed = diff->is_budget ? "reached that" : "grew that much";
	size_t count = (by_region ? diff_rank_regions : diff_rank)(diff_tested_by(diff, rule),
								   metric, rule);

	if (!ruling.fails && !ruling.is_spared)
		return document_format(
			document, ruling.is_within_noise ? "some %ss %s" : "no %s %s", noun, deed);
	return document_format(document, "%s %s%s%s", amount_of(count, noun).text, deed,
			       by_region ? ": " : "",
			       by_region ? changes_region_names(document, diff, count) : "");
}

static const char *amount_finding(struct document *document, struct diff *diff,
				  const struct threshold *rule, struct ruling ruling)
{
	enum unit unit = gate_subject(rule->subject).unit;
	struct change total = diff_total(diff, rule->subject);
	const char *finding;

	if (rule->scope != SCOPE_TOTAL)
		finding = each_finding(document, diff, rule, ruling);
	else if (diff->is_budget)
		finding = document_format(document, "it is %s",
					  changes_figure(document, total, unit));
	else
		finding = document_format(document, "the change is %s (%s)",
					  amount_change(total.base, total.head, unit).text,
					  amount_relative_change(total.base, total.head).text);
	if (ruling.is_spared)
		return document_format(
			document, "%s, which meets the rule, but may come from how threads overlap",
			finding);
	if (ruling.fails || !ruling.margin)
		return finding;

	wide margin = (wide)fmin(ruling.margin, 0x1p63);

	// Whether a change could meet the rule and still not stand out.
	if (!ruling.is_within_noise && !threshold_trips(rule, total.base, total.base + margin))
		return finding;
	return document_format(document, "%s%s; a change below %s could not be judged, given %s",
			       finding, ruling.is_within_noise ? ", which does not stand out" : "",
			       amount(margin, unit).text,
			       diff_has_several_runs(diff) ? "the spread of the runs"
							   : "the sampling noise");
}

static void put_verdict(struct document *document, struct diff *diff, const struct threshold *rule)
{
	struct ruling ruling = gate_judge(diff, rule);

	document_verdict(document, ruling.fails, rule->text,
			 rule->subject == SUBJECT_SELF
				 ? share_finding(document, diff, rule, ruling.fails)
				 : amount_finding(document, diff, rule, ruling));
	if (ruling.lacks_runs)
		document_paragraph(document, TONE_PLAIN, "Warning: %s.", changes_threads_warning);
	if (ruling.lacks_names)
		document_paragraph(document, TONE_PLAIN, "Warning: %s.", changes_names_warning);
}

// Lists what is to blame for each rule that failed, and returns whether any did. `blamed` gets the
// metrics whose stacks are listed.
static bool put_blame(struct document *document, struct diff *diff, struct rules rules,
		      bool blamed[METRIC_KINDS])
{
	bool any_failed = false;

	for (size_t i = 0; i < rules.count; i++) {
		const struct threshold *rule = &rules.items[i];
		enum metric metric = changes_blamed_metric(diff, rule);

		if (!gate_judge(diff, rule).fails)
			continue;
		any_failed = true;
		if (rule->scope == SCOPE_REGION)
			changes_put_failed_regions(document, diff, rule);
		else if (TAKE(blamed[metric], true) && rule->scope != SCOPE_STACK)
			continue;
		else if (metric == METRIC_HELD)
			changes_put_holders(document, diff, rule);
		else
			changes_put_stacks(document, diff, metric, rule);
	}
	return any_failed;
}

void changes_write_budget(const struct view *view, struct diff *diff, struct rules rules)
{
	AUTO_DOCUMENT struct document document = {.view = view};

	for (size_t i = 0; i < rules.count; i++)
		put_verdict(&document, diff, &rules.items[i]);
	if (!put_blame(&document, diff, rules, (bool[METRIC_KINDS]){0}) || view->full)
		return;
	caveats_write(&document, diff->head, "This trace");
	missing_names_write(&document, diff->head);
}

// Without a choice of metric, a change is shown in the first one that has any.
static enum metric changed_metric(const struct view *view, struct diff *diff)
{
	if (view->metric_was_chosen || view->metric == METRIC_LIVE)
		return view->metric;
	if (diff_has(diff, METRIC_UNREACHABLE) && diff_rank(diff, METRIC_UNREACHABLE, NULL))
		return METRIC_UNREACHABLE;
	for_each_metric (metric)
		if (diff_has(diff, metric) && diff_rank(diff, metric, NULL))
			return metric;
	return view->metric;
}

void changes_write(const struct view *view, struct diff *diff, struct rules rules)
{
	AUTO_DOCUMENT struct document document = {.view = view};
	AUTO_FREE char *filter = summary_filter(diff->head->filter);
	bool blamed[METRIC_KINDS] = {0};

	document_heading(&document, "%s of %s%s%s", diff_has(diff, METRIC_SAMPLES) ? "CPU" : "Heap",
			 document_command(&document, profile_command(diff->head)),
			 *filter ? ", only " : "", document_code(&document, filter));
	put_totals(&document, diff, rules);
	for (size_t i = 0; i < rules.count; i++)
		put_verdict(&document, diff, &rules.items[i]);
	changes_put_lone_regions(&document, diff);
	put_caveats(&document, diff, SIDE_BASE);
	put_caveats(&document, diff, SIDE_HEAD);
	if (!diff->changes.count)
		document_paragraph(&document, TONE_PLAIN, "No differences in any stack.");
	put_shares(&document, diff);

	bool any_failed = put_blame(&document, diff, rules, blamed);

	if (!blamed[METRIC_HELD])
		changes_put_holders(&document, diff, NULL);
	if (!any_failed)
		changes_put_changed_regions(&document, diff);
	if (!any_failed || (view->metric_was_chosen && !blamed[view->metric]))
		changes_put_stacks(&document, diff, changed_metric(view, diff), NULL);
	missing_names_note_all(&document, diff->head);
	missing_names_write(&document, diff->head);
}

// A stack is as wide as the greater of its two costs, so that one which has gone is still drawn.
static uint64_t *greater_costs(const struct diff *diff, enum metric metric)
{
	call_sites sites = {0};

	for (size_t i = 0; i < diff->sites[SIDE_HEAD].count; i++) {
		const struct call_site *base = &diff->sites[SIDE_BASE].items[i];
		const struct call_site *head = &diff->sites[SIDE_HEAD].items[i];

		vec_push(&sites, cost_of(&base->costs, metric) > cost_of(&head->costs, metric)
					 ? *base
					 : *head);
	}

	uint64_t *costs = call_tree_inclusive(&diff->tree, &sites, metric);

	vec_free(&sites);
	return costs;
}

static char *graph_warning(const struct diff *diff)
{
	for (enum side side = 0; side < SIDES; side++)
		diff_for_each_run (run, diff, side)
			if (!profile_is_complete(*run))
				return xasprintf("The %s trace is incomplete: %s.",
						 side == SIDE_BASE ? "base" : "head",
						 (*run)->outcome->incomplete);
	return NULL;
}

void changes_write_svg(const struct view *view, struct diff *diff, MAYBE_UNUSED struct rules rules)
{
	diff = view->metric == METRIC_HELD && diff->of_paths ? diff->of_paths : diff;

	const struct metric_info *metric = &metrics[view->metric];
	struct change total = diff_total(diff, view->metric);
	AUTO_FREE uint64_t *widths = greater_costs(diff, view->metric);
	AUTO_FREE uint64_t *base =
		call_tree_inclusive(&diff->tree, &diff->sites[SIDE_BASE], view->metric);
	AUTO_FREE uint64_t *head =
		call_tree_inclusive(&diff->tree, &diff->sites[SIDE_HEAD], view->metric);
	AUTO_FREE char *title =
		xasprintf("%s in %s: %s (%s)", total.noise ? "Estimated change" : "Change",
			  metric->title, amount_change(total.base, total.head, metric->unit).text,
			  amount_relative_change(total.base, total.head).text);
	AUTO_FREE char *warning = graph_warning(diff);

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
			    .warning = warning,
		    });
}
