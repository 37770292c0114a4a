#include "views/report.h"

#include "views/amount.h"
#include "views/caveats.h"
#include "views/summary.h"

static void put_summary(struct document *document, const struct profile *profile)
{
	CLEANUP(summary_free) summary rows = summary_of(profile);
	AUTO_FREE char *filter = summary_filter(profile->filter);

	document_heading(document, "%s%s%s", document_command(document, profile_command(profile)),
			 *filter ? ", only " : "", document_code(document, filter));
	table_begin(document, "lrl");
	TABLE_CELLS(document, "", "", "");
	vec_for_each (row, &rows)
		TABLE_CELLS(document, row->label, row->value, row->note);
	table_end(document);
	caveats_write(document, profile, "This trace");
}

static const char *site_facts(struct document *document, const struct costs *costs,
			      enum metric shown)
{
	const uint64_t *of = costs->of;

	switch (shown) {
	case METRIC_SAMPLES:
	case METRIC_MAPPED:
	case METRIC_RESIDENT_MAPPED:
		return "";
	case METRIC_COUNT:
		if (!of[METRIC_TEMPORARY])
			return document_format(document, "; %s in all",
					       BYTES(of[METRIC_ALLOCATED]));
		return document_format(document, "; %s in all, %s temporary",
				       BYTES(of[METRIC_ALLOCATED]), COUNT(of[METRIC_TEMPORARY]));
	case METRIC_UNREACHABLE:
		if (of[METRIC_CYCLIC] == of[shown])
			return "; lost in a cycle";
		if (of[METRIC_CYCLIC])
			return document_format(document, "; %s of it lost in a cycle",
					       BYTES(of[METRIC_CYCLIC]));
		if (!of[METRIC_INDIRECT] || of[METRIC_INDIRECT] == of[shown])
			return of[METRIC_INDIRECT] ? "; lost indirectly" : "; lost directly";
		return document_format(document, "; %s lost directly, %s indirectly",
				       BYTES(of[shown] - of[METRIC_INDIRECT]),
				       BYTES(of[METRIC_INDIRECT]));
	case METRIC_PINNED:
		return document_format(document, "; held by %s of live blocks",
				       BYTES(of[METRIC_RESIDENT]));
	default:
		return document_format(document, "; %s, %s in all",
				       amount_of(of[METRIC_COUNT], "allocation").text,
				       BYTES(of[METRIC_ALLOCATED]));
	}
}

// What shares are shares of. For growth that is all that grew, whatever else shrank.
static wide whole_of(const struct call_graph *graph, enum metric metric)
{
	wide whole = 0;

	vec_for_each (site, &graph->sites)
		whole += positive_cost_of(&site->costs, metric);
	return whole;
}

static void put_site(struct document *document, const struct profile *profile,
		     const struct call_graph *graph, const struct call_site *site,
		     enum metric metric, wide whole)
{
	wide cost = cost_of(&site->costs, metric);
	const char *detail = document_format(document, "%s%s",
					     cost < 0 ? "shrank" : amount_percent(cost, whole).text,
					     site_facts(document, &site->costs, metric));

	if (profile_has_estimates(profile) && site->variance[metric])
		detail = document_format(
			document, "%s; %s",
			amount_error(site->variance[metric], metrics[metric].unit).text, detail);
	document_stack(document, amount_in(cost, metric).text, detail, &graph->tree, site->node);
}

static void put_stacks(struct document *document, const struct profile *profile,
		       struct call_graph *graph, enum metric metric)
{
	size_t count = profile_has(profile, metric)
			       ? call_sites_rank(&graph->sites, metric, document->view->top)
			       : 0;
	size_t shown = MIN(count, document->view->top);

	if (!count)
		return;

	wide whole = whole_of(graph, metric);

	document_heading(document, "Top stacks by %s (%zu of %s)", metrics[metric].title, shown,
			 COUNT(count));
	for (size_t i = 0; i < shown; i++)
		put_site(document, profile, graph, &graph->sites.items[i], metric, whole);
}

static void put_functions(struct document *document, const struct call_graph *graph,
			  function_costs *functions, bool by_self)
{
	enum metric metric = document->view->metric;
	wide whole = whole_of(graph, metric);
	AUTO_FREE uint8_t *uses = xcalloc(graph->tree.names.strings.count + 1, sizeof(*uses));

	function_costs_sort(functions, by_self);
	vec_for_each (function, functions)
		uses[function->node->name] = MIN(uses[function->node->name] + 1, 2);
	document_heading(document, "Top functions by %s, %s", metrics[metric].title,
			 by_self ? "self" : "inclusive");
	table_begin(document, "rrrrl");
	TABLE_CELLS(document, "self", "%", "inclusive", "%", "function");
	for (size_t i = 0; i < MIN(functions->count, view_table_rows(document->view)); i++) {
		const struct function_cost *function = &functions->items[i];
		const struct call_node *node = function->node;
		const char *name = call_node_name(&graph->tree, node);

		if (uses[node->name] > 1 && node->frame)
			name = document_format(
				document, "%s (%s)", name,
				basename(node->frame->file ?: node->location->module));
		if (function->self || !by_self)
			TABLE_CELLS(document, amount_in(function->self, metric).text,
				    amount_percent(function->self, whole).text,
				    amount_in(function->inclusive, metric).text,
				    amount_percent(function->inclusive, whole).text,
				    document_code(document, name));
	}
	table_end(document);
}

static void put_lines(struct document *document, const struct call_graph *graph)
{
	enum metric metric = document->view->metric;
	wide whole = whole_of(graph, metric);
	function_costs lines =
		call_tree_innermost(&graph->tree, &graph->sites, metric, GROUP_BY_LINE);
	size_t shown = 0;

	function_costs_sort(&lines, true);
	vec_for_each (line, &lines) {
		const struct trace_frame *frame = line->node->frame;

		if (!line->self || !frame || !frame->file || !frame->line ||
		    shown == view_table_rows(document->view))
			continue;
		if (!shown++) {
			document_heading(document, "Top lines by %s", metrics[metric].title);
			table_begin(document, "rrll");
			TABLE_CELLS(document, "self", "%", "line", "function");
		}
		TABLE_CELLS(document, amount_in(line->self, metric).text,
			    amount_percent(line->self, whole).text,
			    document_code(document,
					  document_format(document, "%s:%u", basename(frame->file),
							  frame->line)),
			    document_code(document, call_node_name(&graph->tree, line->node)));
	}
	if (shown)
		table_end(document);
	vec_free(&lines);
}

static bool has_several_callers(const struct call_graph *graph, uint32_t name)
{
	const struct call_node *nodes = graph->tree.nodes.items;
	uint32_t caller = 0;

	vec_for_each (site, &graph->sites) {
		const struct call_node *node = &nodes[site->node];

		if (node->name != name || !nodes[node->parent].frame)
			continue;
		if (caller && caller != nodes[node->parent].name)
			return true;
		caller = nodes[node->parent].name;
	}
	return false;
}

// A function that is the innermost frame of most bytes, for several callers, is likely a wrapper.
static void suggest_hiding(struct document *document, const struct call_graph *graph)
{
	enum metric metric = document->view->metric;
	function_costs functions =
		call_tree_innermost(&graph->tree, &graph->sites, metric, GROUP_BY_NAME);
	wide whole = whole_of(graph, metric);

	function_costs_sort(&functions, true);

	const struct function_cost *top = functions.items;
	const struct trace_frame *frame = functions.count ? top->node->frame : NULL;

	if (frame && frame->function && top->self > whole / 2 &&
	    has_several_callers(graph, top->node->name)) {
		AUTO_FREE char *word = text_pattern_word(frame->function);

		document_paragraph(
			document, TONE_FAINT,
			"%s is the innermost frame of %s of the %s. If it only wraps the "
			"allocator, add %s to see its callers.",
			document_code(document, frame->function),
			amount_percent(top->self, whole).text, metrics[metric].title,
			document_code(document, document_format(document, "--hide %s", word)));
	}
	vec_free(&functions);
}

// Without a choice of metric, a report shows the top stacks by each that has something to say.
static void put_overview(struct document *document, const struct profile *profile,
			 struct call_graph *graph)
{
	put_stacks(document, profile, graph, METRIC_UNREACHABLE);
	if (profile->window.from_ns)
		put_stacks(document, profile, graph, METRIC_GROWTH);
	report_growing(document, profile, graph);
	report_residency(document, profile);
	put_stacks(document, profile, graph, METRIC_RESIDENT);
	put_stacks(document, profile, graph, METRIC_PINNED);
	put_stacks(document, profile, graph, METRIC_RESIDENT_MAPPED);
	put_stacks(document, profile, graph, METRIC_PEAK);
	put_stacks(document, profile, graph, profile->window.has_end ? METRIC_LIVE : METRIC_LEAKED);
	put_stacks(document, profile, graph, METRIC_COUNT);
	put_stacks(document, profile, graph, METRIC_MAPPED);
}

static void put_calls(struct document *document, const struct profile *profile)
{
	AUTO_CALL_GRAPH struct call_graph graph = call_graph_new(profile, MERGE_BY_LINE);
	enum metric metric = document->view->metric;

	if (profile->names->locations.count == 1) {
		if (profile->stacks.count)
			document_paragraph(document, TONE_FAINT, "No stacks were recorded.");
		if (profile_has(profile, METRIC_PEAK))
			report_growing(document, profile, &graph);
		report_residency(document, profile);
		return;
	}
	if (!document->view->metric_was_chosen && metric == METRIC_PEAK) {
		put_overview(document, profile, &graph);
	} else if (metric != METRIC_SAMPLES) {
		if (metrics[metric].trace_flags & TRACE_HAS_RESIDENCY)
			report_residency(document, profile);
		put_stacks(document, profile, &graph, metric);
		if (metric == METRIC_GROWTH)
			report_growing(document, profile, &graph);
	}
	if (!whole_of(&graph, metric))
		return;
	if (metric != METRIC_SAMPLES)
		suggest_hiding(document, &graph);

	function_costs functions =
		call_tree_functions(&graph.tree, &graph.sites, metric, GROUP_BY_FUNCTION);

	put_functions(document, &graph, &functions, true);
	put_functions(document, &graph, &functions, false);
	vec_free(&functions);
	put_lines(document, &graph);
	if (metric == METRIC_SAMPLES)
		put_stacks(document, profile, &graph, metric);
}

void report_write(const struct view *view, const struct profile *profile)
{
	AUTO_DOCUMENT struct document document = {.view = view};

	put_summary(&document, profile);
	report_failures(&document, profile);
	report_regions(&document, profile);
	put_calls(&document, profile);
	report_processes(&document, profile);
	report_threads(&document, profile);
	report_sizes(&document, profile);
	report_suppressions(&document, profile);
}
