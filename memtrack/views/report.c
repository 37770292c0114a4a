#include "views/report.h"

#include "views/amount.h"
#include "views/findings.h"
#include "views/growth_text.h"
#include "views/holders_text.h"
#include "views/kills.h"
#include "views/missing_names.h"
#include "views/summary.h"

// What shares are shares of. For growth that is all that grew, whatever else shrank.
static wide whole_of(const struct call_graph *graph, enum metric metric)
{
	wide whole = 0;

	vec_for_each (site, &graph->sites)
		whole += positive_cost_of(&site->costs, metric);
	return whole;
}

static void put_functions(struct document *document, const struct profile *profile,
			  const struct call_graph *graph, function_costs *functions, bool by_self)
{
	enum metric metric = document->view->metric;
	wide whole = whole_of(graph, metric);
	AUTO_FREE uint8_t *uses = xcalloc(graph->tree.names.strings.count + 1, sizeof(*uses));

	function_costs_sort(functions, by_self);
	vec_for_each (function, functions)
		uses[function->node->name] = MIN(uses[function->node->name] + 1, 2);
	document_heading(document, "Top functions by %s, %s", summary_metric_title(profile, metric),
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

static void put_lines(struct document *document, const struct profile *profile,
		      const struct call_graph *graph)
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
			document_heading(document, "Top lines by %s",
					 summary_metric_title(profile, metric));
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
static void suggest_hiding(struct document *document, const struct profile *profile,
			   const struct call_graph *graph)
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
			amount_percent(top->self, whole).text,
			summary_metric_title(profile, metric),
			document_code(document, document_format(document, "--hide %s", word)));
	}
	vec_free(&functions);
}

static void put_function_tables(struct document *document, const struct profile *profile,
				const struct call_graph *graph)
{
	enum metric metric = document->view->metric;

	if (!whole_of(graph, metric) || profile->names->locations.count == 1)
		return;
	if (metric != METRIC_SAMPLES)
		suggest_hiding(document, profile, graph);

	function_costs functions =
		call_tree_functions(&graph->tree, &graph->sites, metric, GROUP_BY_FUNCTION);

	put_functions(document, profile, graph, &functions, true);
	put_functions(document, profile, graph, &functions, false);
	vec_free(&functions);
	put_lines(document, profile, graph);
}

void report_functions(struct document *document, const struct profile *profile)
{
	AUTO_CALL_GRAPH struct call_graph graph = call_graph_new(profile, MERGE_BY_LINE);

	put_function_tables(document, profile, &graph);
}

static void put_stacks(struct evidence *evidence, enum metric metric)
{
	section_write(evidence->document,
		      evidence_by_metric(evidence, metric, evidence->document->view->top));
}

static void put_growth(struct evidence *evidence)
{
	struct document *document = evidence->document;
	size_t rows = view_table_rows(document->view);
	struct section real = evidence_of_growth(evidence, GROWTH_REAL, rows);
	AUTO_FREE char *conclusion = growth_conclusion(evidence->profile, &evidence->growth);

	if (!real.stacks) {
		document_heading(document, "%s", real.title);
		if (evidence->growth.verdict == GROWTH_FOUND)
			document_paragraph(
				document, TONE_PLAIN,
				"Nothing is sure to grow yet. Record for longer: turnover "
				"levels off, and a leak does not.");
	}
	section_write(document, real);
	if (*conclusion)
		document_paragraph(document, TONE_PLAIN, "%s", conclusion);
	section_write(document, evidence_of_growth(evidence, GROWTH_UNDECIDED, rows));
	section_write(document, evidence_of_growth(evidence, GROWTH_TURNOVER, document->view->top));
}

// Without a choice of metric, a report shows the top stacks by each that has something to say.
static void put_overview(struct evidence *evidence)
{
	const struct profile *profile = evidence->profile;

	put_stacks(evidence, METRIC_UNREACHABLE);
	if (profile->window.from_ns)
		put_stacks(evidence, METRIC_GROWTH);
	if (profile_has(profile, METRIC_PEAK))
		put_growth(evidence);
	report_residency(evidence->document, profile);
	put_stacks(evidence, METRIC_RESIDENT);
	put_stacks(evidence, METRIC_PINNED);
	put_stacks(evidence, METRIC_RESIDENT_MAPPED);
	put_stacks(evidence, METRIC_PEAK);
	put_stacks(evidence, profile->window.has_end ? METRIC_LIVE : METRIC_LEAKED);
	put_stacks(evidence, METRIC_COUNT);
	put_stacks(evidence, METRIC_MAPPED);
}

static void put_every_table(struct evidence *evidence)
{
	struct document *document = evidence->document;
	const struct profile *profile = evidence->profile;
	enum metric metric = document->view->metric;

	kills_write(evidence, document->view->top);
	section_write(document, evidence_of_failures(evidence, document->view->top));
	report_regions(document, profile);
	report_holders(document, profile);
	if (!document->view->metric_was_chosen && metric == METRIC_PEAK) {
		put_overview(evidence);
	} else if (metric != METRIC_SAMPLES) {
		if (metrics[metric].trace_flags & TRACE_HAS_RESIDENCY)
			report_residency(document, profile);
		put_stacks(evidence, metric);
		if (metric == METRIC_GROWTH)
			put_growth(evidence);
	}
	put_function_tables(document, profile, &evidence->graph);
	if (metric == METRIC_SAMPLES)
		put_stacks(evidence, metric);
	report_processes(document, profile);
	report_threads(document, profile);
	report_sizes(document, profile);
	report_suppressions(document, profile);
	missing_names_write(document, profile);
}

void report_write(const struct view *view, const struct profile *profile)
{
	AUTO_DOCUMENT struct document document = {.view = view};
	CLEANUP(evidence_free) struct evidence evidence;

	evidence_init(&evidence, &document, profile);

	CLEANUP(outline_free) struct outline outline = findings_gather(&evidence);

	if (view->full) {
		outline_write_head(&document, profile, &outline);
		put_every_table(&evidence);
	} else {
		outline_write(&document, profile, &outline);
	}
}

char *report_opening_as_text(const struct profile *profile)
{
	struct text_buffer buffer;
	struct view view = {text_buffer_open(&buffer), .metric = profile_default_metric(profile)};
	AUTO_DOCUMENT struct document document = {.view = &view};
	CLEANUP(evidence_free) struct evidence evidence;

	evidence_init(&evidence, &document, profile);

	CLEANUP(outline_free) struct outline outline = findings_gather(&evidence);

	outline_write_opening(&document, &outline);
	return text_buffer_close(&buffer);
}
