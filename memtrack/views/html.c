// One page that works offline: the profile as JSON, and the scripts that draw it.
#include <inttypes.h>

#include "profile/call_tree.h"
#include "views/export.h"
#include "views/summary.h"
#include "views/text.h"

extern const char asset_report_html[], asset_report_css[];
extern const char asset_report_common_js[], asset_report_chart_js[], asset_report_flame_js[],
	asset_report_tables_js[], asset_report_main_js[];

// Every value is followed by a comma, so each list and object is closed with a spare element
// that the page drops. That keeps this file free of first-element cases.
#define END_LIST "null],\n"

static void put_string(FILE *out, const char *text)
{
	fputc('"', out);
	text_put(out, text ? text : "", TEXT_SCRIPT_JSON);
	fputs("\",", out);
}

static void put_number(FILE *out, uint64_t value)
{
	fprintf(out, "%" PRIu64 ",", value);
}

static void put_command(FILE *out, const struct process *process)
{
	AUTO_FREE char *line = text_command_line(process->argv, process->argv_size);

	put_string(out, line);
}

// Lists are flat, in records of fixed width that report_common.js names.
static void begin_list(FILE *out, const char *key)
{
	fprintf(out, "\"%s\":[", key);
}

static void put_overview(FILE *out, const struct view *view, const struct profile *profile)
{
	CLEANUP(summary_free) summary rows = summary_of(profile);
	AUTO_FREE char *filter = summary_filter(profile->filter);

	begin_list(out, "about");
	put_command(out, profile_command(profile));
	put_string(out, filter);
	put_string(out, profile->outcome->incomplete);
	put_string(out, metrics[view->metric].name);
	put_number(out, profile->peak_ns - MIN(profile->peak_ns, profile->info->start_ns));
	put_number(out, profile->timeline.interval_ns);
	fputs(END_LIST, out);

	begin_list(out, "summary");
	vec_for_each (row, &rows) {
		put_string(out, row->label);
		put_string(out, row->value);
		put_string(out, row->note);
	}
	fputs(END_LIST, out);

	begin_list(out, "metrics");
	for_each_metric (metric) {
		if (!profile_has(profile, metric))
			continue;
		put_string(out, metrics[metric].name);
		put_string(out, metrics[metric].title);
		put_number(out, metrics[metric].unit == UNIT_BYTES);
		put_number(out, profile->totals.costs.of[metric]);
	}
	fputs(END_LIST, out);

	begin_list(out, "timeline");
	for (size_t i = 0; i < profile->timeline.count; i++)
		for (enum series series = 0; series < SERIES_KINDS; series++)
			put_number(out, profile->timeline.points[i][series]);
	fputs(END_LIST, out);

	begin_list(out, "sizes");
	for (int i = 0; i < SIZE_CLASSES; i++) {
		if (!profile->sizes[i].allocations)
			continue;
		put_number(out, size_class_limit(i));
		put_number(out, profile->sizes[i].allocations);
		put_number(out, profile->sizes[i].bytes);
	}
	fputs(END_LIST, out);
}

static void put_costs(FILE *out, const struct profile *profile, const struct costs *costs)
{
	for_each_metric (metric)
		if (profile_has(profile, metric))
			put_number(out, costs->of[metric]);
}

static void put_processes(FILE *out, const struct profile *profile)
{
	char status[16];

	begin_list(out, "processes");
	vec_for_each (process, &profile->processes) {
		put_number(out, process->pid);
		fprintf(out, "%d,%d,", (int)process->parent, process->listed);
		put_command(out, process);
		put_string(out, summary_status(process, status));
		put_string(out, process->unseen);
		put_number(out, process->totals.peak_rss_bytes);
		put_costs(out, profile, &process->totals.costs);
	}
	fputs(END_LIST, out);
}

static void put_frame(FILE *out, const struct call_node *node)
{
	const struct trace_frame *frame =
		node && node->frame ? node->frame : &(struct trace_frame){0};

	put_number(out, node ? node->name - 1 : 0);
	put_string(out, frame->file);
	put_number(out, frame->line);
	if (!node || !node->location) {
		put_string(out, NULL);
		return;
	}

	AUTO_FREE char *address = xasprintf("%s+0x%" PRIx64, trace_module_name(node->location),
					    node->location->offset);

	put_string(out, frame->function ? trace_module_name(node->location) : address);
}

static void put_calls(FILE *out, const struct profile *profile)
{
	AUTO_CALL_GRAPH struct call_graph graph = call_graph_new(profile, MERGE_BY_LINE);
	const struct call_tree *tree = &graph.tree;
	size_t label_count = tree->labels.strings.count + 1;
	AUTO_FREE const struct call_node **labelled = xcalloc(label_count, sizeof(void *));

	begin_list(out, "names");
	vec_for_each (name, &tree->names.strings)
		put_string(out, *name);
	fputs(END_LIST, out);

	begin_list(out, "nodes");
	vec_for_each (node, &tree->nodes) {
		put_number(out, (uint64_t)(node - tree->nodes.items) - node->parent);
		put_number(out, node->label);
		labelled[node->label] = node;
	}
	fputs(END_LIST, out);

	begin_list(out, "frames");
	for (size_t label = 0; label < label_count; label++)
		put_frame(out, labelled[label]);
	fputs(END_LIST, out);

	begin_list(out, "sites");
	vec_for_each (site, &graph.sites) {
		put_number(out, site->node);
		put_costs(out, profile, &site->costs);
	}
	fputs("null]\n", out);
}

void export_html(const struct view *view, struct replay *replay)
{
	const struct profile *profile = replay_finish(replay);
	FILE *out = view->out;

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
	put_calls(out, profile);
	fprintf(out,
		"}</script>\n<script>\n\"use strict\";\n%s%s%s%s%s</script>\n</body>\n</html>\n",
		asset_report_common_js, asset_report_chart_js, asset_report_flame_js,
		asset_report_tables_js, asset_report_main_js);
}
