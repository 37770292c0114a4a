// One page that works offline: the profile as JSON, and the scripts that draw it.
#include <inttypes.h>
#include <math.h>

#include "views/amount.h"
#include "views/caveats.h"
#include "views/export.h"
#include "views/findings.h"
#include "views/growth_text.h"
#include "views/holders_json.h"
#include "views/rss_parts.h"
#include "views/summary.h"

extern const char asset_report_html[], asset_report_css[];
extern const char asset_report_data_js[], asset_report_format_js[], asset_report_view_js[],
	asset_report_selection_js[], asset_report_chart_js[], asset_report_flame_js[],
	asset_report_table_js[], asset_report_stack_js[], asset_report_tables_js[],
	asset_report_holders_js[], asset_report_main_js[];

// Every value is followed by a comma, so each list and object is closed with a spare element
// that the page drops. That keeps this file free of first-element cases.
#define END_LIST "null],\n"

static void put_string(FILE *out, const char *text)
{
	fputc('"', out);
	text_put(out, text ? text : "", TEXT_SCRIPT_JSON);
	fputs("\",", out);
}

// Takes the text over.
static void put_made_string(FILE *out, char *text)
{
	put_string(out, text);
	free(text);
}

static void put_number(FILE *out, wide value)
{
	fprintf(out, "%s%" PRIu64 ",", value < 0 ? "-" : "",
		(uint64_t)(value < 0 ? -value : value));
}

static void put_variance(FILE *out, double variance)
{
	fprintf(out, "%.9g,", isfinite(variance) ? fmax(variance, 0) : 0);
}

// Lists are flat, in records that report_data.js names.
static void begin_list(FILE *out, const char *key)
{
	fprintf(out, "\"%s\":[", key);
}

static void put_overview(FILE *out, const struct view *view, const struct profile *profile)
{
	const struct timeline *timeline = &profile->timeline;
	CLEANUP(summary_free) summary rows = summary_of(profile);
	bool leads_with_leaks = !view->metric_was_chosen && view->metric == METRIC_PEAK &&
				profile->totals.costs.of[METRIC_UNREACHABLE];

	begin_list(out, "about");
	put_made_string(out, summary_command(profile_command(profile)));
	put_made_string(out, summary_filter(profile->filter));
	put_made_string(out, caveats_as_text(profile, "This trace"));
	put_string(out, metrics[leads_with_leaks ? METRIC_UNREACHABLE : view->metric].name);
	put_number(out, profile_is_sampled(profile));
	put_number(out, profile_elapsed(profile, timeline->start_ns));
	put_number(out, profile_elapsed(profile, profile->peak_ns));
	put_number(out, profile_elapsed(profile, profile->live_ns));
	put_number(out, profile->window.has_end
				? profile->window.to_ns
				: profile_elapsed(profile, profile->outcome->end_ns));
	put_number(out, timeline->interval_ns);
	put_number(out, timeline_step_ns(timeline));
	fputs(END_LIST, out);

	begin_list(out, "summary");
	vec_for_each (row, &rows) {
		put_string(out, row->label);
		put_string(out, row->value);
		put_string(out, row->note);
		put_string(out, row->metric);
	}
	fputs(END_LIST, out);

	begin_list(out, "metrics");
	for_each_metric (metric) {
		if (!profile_has(profile, metric))
			continue;
		put_string(out, metrics[metric].name);
		put_string(out, summary_metric_title(profile, metric));
		put_number(out, metrics[metric].unit == UNIT_BYTES);
		put_number(out, !(metrics[metric].trace_flags &
				  (TRACE_HAS_RESIDENCY | TRACE_HAS_HOLDERS)));
		put_variance(out, profile->variances.of[metric]);
		put_variance(out, profile_stated_variance(profile, metric, 0, true));
	}
	fputs(END_LIST, out);

	begin_list(out, "timeline");
	for (size_t i = 0; i < timeline->count; i++)
		for (enum series series = 0; series < SERIES_KINDS; series++)
			put_number(out, timeline->points[i][series]);
	fputs(END_LIST, out);

	begin_list(out, "sizes");
	for (int i = 0; i < SIZE_CLASSES; i++) {
		if (!profile->sizes[i].allocations)
			continue;
		put_number(out, size_class_limit(i));
		put_number(out, profile->sizes[i].allocations);
		put_number(out, profile->sizes[i].bytes);
		put_variance(out, profile->sizes[i].allocations_variance);
		put_variance(out, profile->sizes[i].bytes_variance);
	}
	fputs(END_LIST, out);
}

static void put_costs(FILE *out, const struct profile *profile, const struct costs *costs)
{
	for_each_metric (metric)
		if (profile_has(profile, metric))
			put_number(out, cost_of(costs, metric));
}

static void put_processes(FILE *out, const struct profile *profile)
{
	char status[16];

	begin_list(out, "processes");
	vec_for_each (process, &profile->processes) {
		put_number(out, process->pid);
		fprintf(out, "%d,%d,", (int)process->parent, process->listed);
		put_made_string(out, summary_command(process));
		put_string(out, summary_status(process, status));
		put_string(out, process->unseen        ? "unseen"
				: process->partly_seen ? "partly seen"
						       : "");
		put_number(out, process->totals.peak_rss_bytes);
		put_number(out, process->totals.peak_rss_is_at_least);
		put_costs(out, profile, &process->totals.costs);
	}
	fputs(END_LIST, out);

	begin_list(out, "threads");
	vec_for_each (thread, &profile->threads) {
		put_number(out, thread->process);
		put_number(out, thread->tid);
		put_string(out, thread->name);
		put_number(out, thread_is_active(thread));
		put_number(out, thread->shares_stacks);
		put_costs(out, profile, &thread->costs);
	}
	fputs(END_LIST, out);
}

static void put_residency(FILE *out, const struct profile *profile)
{
	struct shown_parts shown = rss_parts_shown(profile);

	begin_list(out, "residency");
	if (profile->residency.process_count) {
		put_made_string(out, rss_parts_subject(profile));
		put_made_string(out, rss_parts_conclusion(profile));
	}
	fputs(END_LIST, out);

	begin_list(out, "rssParts");
	for (size_t i = 0; i < shown.count; i++) {
		put_string(out, shown.items[i].part->title);
		put_number(out, shown.items[i].bytes);
	}
	fputs(END_LIST, out);
}

static void put_frame(FILE *out, const struct call_node *node)
{
	const struct trace_frame *frame =
		node && node->frame ? node->frame : &(struct trace_frame){0};
	const struct trace_location *location = node ? node->location : NULL;

	put_number(out, node ? node->name - 1 : 0);
	put_number(out, node ? node->function : 0);
	put_string(out, frame->file);
	put_number(out, frame->line);
	put_number(out, node ? MAX((int)frame_standing(node) - STANDING_PACKAGE, 0) : 0);
	put_string(out, location ? trace_module_name(location) : NULL);
	put_made_string(out, location && !frame->function
				     ? xasprintf("+0x%" PRIx64, location->offset)
				     : NULL);
}

static void put_tree(FILE *out, const struct call_tree *tree)
{
	size_t label_count = tree->labels.strings.count + 1;
	AUTO_FREE const struct call_node **labelled = xcalloc(label_count, sizeof(void *));

	begin_list(out, "names");
	vec_for_each (name, &tree->names.strings)
		put_string(out, *name);
	fputs(END_LIST, out);

	begin_list(out, "nodes");
	vec_for_each (node, &tree->nodes) {
		put_number(out, (node - tree->nodes.items) - node->parent);
		put_number(out, node->label);
		labelled[node->label] = node;
	}
	fputs(END_LIST, out);

	begin_list(out, "frames");
	for (size_t label = 0; label < label_count; label++)
		put_frame(out, labelled[label]);
	fputs(END_LIST, out);
}

// Adds the failed calls' stacks to the tree, so it comes before that is written.
static void put_failures(FILE *out, const struct profile *profile, struct call_tree *tree)
{
	size_t count = profile->failures.count;
	AUTO_FREE uint32_t *nodes = xcalloc(count, sizeof(*nodes));

	for (size_t i = 0; i < count; i++)
		nodes[i] = profile->failures.items[i].stack;
	call_tree_add_stacks(tree, profile->names, nodes, count);
	begin_list(out, "failures");
	for (size_t i = 0; i < count; i++) {
		const struct failure *failure = &profile->failures.items[i];

		put_number(out, nodes[i]);
		put_number(out, failure->largest_size);
		put_number(out, failure->calls);
		put_number(out, profile_elapsed(profile, failure->last_ns));
	}
	fputs(END_LIST, out);
}

static void put_opening(FILE *out, struct evidence *evidence)
{
	CLEANUP(outline_free) struct outline outline = findings_gather(evidence);

	begin_list(out, "opening");
	vec_for_each (sentence, &outline.opening)
		put_string(out, sentence->text);
	fputs(END_LIST, out);
}

static void put_growing_sum(FILE *out, const struct profile *profile, const struct growing_sum *sum)
{
	const struct growing_stack *stack = &sum->sum;
	AUTO_FREE char *command = growth_command(profile, stack);
	AUTO_FREE char *processes = growth_processes(profile, stack);

	put_number(out, stack->node);
	fprintf(out, "%.6g,", stack->bytes_per_second);
	put_string(out, amount_rate(stack->bytes_per_second, UNIT_BYTES).text);
	put_number(out, stack->live);
	put_number(out, stack->kind);
	put_number(out, stack->stacks > 1);
	put_number(out, sum->members);
	put_made_string(out, command ? xasprintf("in %s (%s)", processes, command) : NULL);
	put_made_string(out, growth_remark(profile, stack));
}

static void put_growing(FILE *out, struct evidence *evidence)
{
	begin_list(out, "growthConclusion");
	if (profile_has(evidence->profile, METRIC_PEAK))
		put_made_string(out, growth_conclusion(evidence->profile, &evidence->growth));
	fputs(END_LIST, out);

	begin_list(out, "growing");
	for (enum growth_kind kind = 0; kind < GROWTH_KINDS; kind++) {
		growing_sums sums = evidence_sum_growth(evidence, kind, BLAME_LINE_AND_CALLER);

		vec_for_each (sum, &sums)
			put_growing_sum(out, evidence->profile, sum);
		vec_free(&sums);
	}
	fputs(END_LIST, out);
}

// Only a trace with estimates has any.
static void put_site_variances(FILE *out, const struct profile *profile, size_t site)
{
	fputc('[', out);
	if (profile_has_estimates(profile)) {
		for_each_metric (metric)
			if (profile_has(profile, metric))
				put_variance(out, profile->stack_variances.items[site].of[metric]);
		put_variance(out, profile->own_peaks.items[site].process.variance);
		put_variance(out, profile->own_peaks.items[site].thread.variance);
	}
	fputs("0],", out);
}

// A site is one thread's share of a stack. Its trail is the steps in which its live bytes changed,
// each with the change.
static void put_sites(FILE *out, const struct profile *profile, const struct call_graph *graph)
{
	static const struct costs nothing;

	begin_list(out, "sites");
	for (size_t i = 0; i < profile->stacks.count; i++) {
		const struct stack_costs *site = &profile->stacks.items[i];
		const struct own_peaks *own = &profile->own_peaks.items[i];
		uint64_t live = site->trail.first;

		if (!memcmp(&site->costs, &nothing, sizeof(nothing)) && !own->mapped.bytes)
			continue;
		fprintf(out, "%u,%d,", graph->nodes[i], (int)site->thread);
		put_number(out, live);
		fputc('[', out);
		vec_for_each (point, &site->trail.points) {
			if (point->live != live) {
				put_number(out, point->step);
				put_number(out, (wide)point->live - TAKE(live, point->live));
			}
		}
		fputs("0],", out);
		put_number(out, own->process.bytes);
		put_number(out, own->thread.bytes);
		put_number(out, own->mapped.bytes);
		put_site_variances(out, profile, i);
		put_costs(out, profile, &site->costs);
	}
	fputs("null]\n", out);
}

void export_html(const struct view *view, struct replay *replay)
{
	static const char *const scripts[] = {
		asset_report_data_js,      asset_report_format_js, asset_report_view_js,
		asset_report_selection_js, asset_report_chart_js,  asset_report_flame_js,
		asset_report_table_js,     asset_report_stack_js,  asset_report_tables_js,
		asset_report_holders_js,   asset_report_main_js,
	};
	const struct profile *profile = replay_finish(replay);
	struct view of_sentences = {
		.metric = view->metric, .metric_was_chosen = view->metric_was_chosen, .top = 3};
	AUTO_DOCUMENT struct document document = {.view = &of_sentences};
	CLEANUP(evidence_free) struct evidence evidence;
	struct call_graph *graph = &evidence.graph;
	FILE *out = view->out;

	evidence_init(&evidence, &document, profile);
	fprintf(out,
		"<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
		"<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
		"<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
		"style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n"
		"<title>memtrack</title>\n<style>\n%s</style>\n</head>\n<body>\n%s"
		"<script id=\"profile\" type=\"application/json\">{",
		asset_report_css, asset_report_html);
	put_overview(out, view, profile);
	put_processes(out, profile);
	put_residency(out, profile);
	put_opening(out, &evidence);
	put_growing(out, &evidence);
	html_put_holders(out, profile, graph);
	put_failures(out, profile, &graph->tree);
	put_tree(out, &graph->tree);
	put_sites(out, profile, graph);
	fputs("}</script>\n<script>\n\"use strict\";\n", out);
	for (size_t i = 0; i < ARRAY_SIZE(scripts); i++)
		fputs(scripts[i], out);
	fputs("</script>\n</body>\n</html>\n", out);
}
