#include "views/report.h"

#include "views/amount.h"
#include "views/summary.h"

enum {
	MAX_UNSEEN_LISTED = 5,
	BAR_WIDTH = 24
};

void report_caveats(struct document *document, const struct profile *profile, const char *name)
{
	size_t unseen = 0;

	if (!profile_is_complete(profile))
		document_paragraph(document, TONE_BAD, "%s is incomplete: %s.", name,
				   profile->outcome->incomplete);
	vec_for_each (process, &profile->processes)
		if (process->listed && process->unseen && ++unseen <= MAX_UNSEEN_LISTED)
			document_paragraph(document, TONE_PLAIN,
					   "%s lacks the allocations of process %u (%s): %s", name,
					   process->pid, document_command(document, process),
					   document_code(document, process->unseen));
	if (unseen > MAX_UNSEEN_LISTED)
		document_paragraph(document, TONE_PLAIN, "It lacks those of %s.",
				   amount_of(unseen - MAX_UNSEEN_LISTED, "more process").text);
}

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
	report_caveats(document, profile, "This trace");
}

static const char *site_detail(struct document *document, const struct costs *costs,
			       enum metric shown, uint64_t total)
{
	struct amount share = amount_percent(costs->of[shown], total);

	if (shown == METRIC_SAMPLES || shown == METRIC_MAPPED)
		return document_format(document, "%s", share.text);
	if (shown == METRIC_COUNT)
		return document_format(document, "%s; %s in all, %s temporary", share.text,
				       BYTES(costs->of[METRIC_ALLOCATED]),
				       COUNT(costs->of[METRIC_TEMPORARY]));
	return document_format(document, "%s; %s, %s in all", share.text,
			       amount_of(costs->of[METRIC_COUNT], "allocation").text,
			       BYTES(costs->of[METRIC_ALLOCATED]));
}

static void put_stacks(struct document *document, const struct profile *profile,
		       struct call_graph *graph, enum metric metric)
{
	uint64_t total = profile->totals.costs.of[metric];
	size_t count = 0;

	vec_for_each (site, &graph->sites)
		count += site->costs.of[metric] > 0;
	if (!count)
		return;
	call_sites_sort(&graph->sites, metric);

	size_t shown = MIN(count, document->view->top);

	document_heading(document, "Top stacks by %s (%zu of %s)", metrics[metric].title, shown,
			 COUNT(count));
	for (size_t i = 0; i < shown; i++) {
		const struct call_site *site = &graph->sites.items[i];

		document_stack(document, amount(site->costs.of[metric], metrics[metric].unit).text,
			       site_detail(document, &site->costs, metric, total), &graph->tree,
			       site->node);
	}
}

static void put_functions(struct document *document, const struct profile *profile,
			  const struct call_graph *graph, bool by_self)
{
	enum metric metric = document->view->metric;
	enum unit unit = metrics[metric].unit;
	uint64_t total = profile->totals.costs.of[metric];

	if (!total)
		return;

	function_costs functions = call_tree_functions(&graph->tree, &graph->sites, metric);

	function_costs_sort(&functions, by_self);
	document_heading(document, "Top functions by %s, %s", metrics[metric].title,
			 by_self ? "self" : "inclusive");
	table_begin(document, "rrrrl");
	TABLE_CELLS(document, "self", "%", "inclusive", "%", "function");
	for (size_t i = 0; i < MIN(functions.count, view_table_rows(document->view)); i++) {
		const struct function_cost *function = &functions.items[i];

		if (function->self || !by_self)
			TABLE_CELLS(document, amount(function->self, unit).text,
				    amount_percent(function->self, total).text,
				    amount(function->inclusive, unit).text,
				    amount_percent(function->inclusive, total).text,
				    document_code(document,
						  call_node_name(&graph->tree, function->node)));
	}
	table_end(document);
	vec_free(&functions);
}

static void put_sizes(struct document *document, const struct profile *profile)
{
	uint64_t most = 0;

	for (int i = 0; i < SIZE_CLASSES; i++)
		most = MAX(most, profile->sizes[i].allocations);
	if (!most)
		return;
	document_heading(document, "Allocation sizes");
	table_begin(document, "rrrl");
	TABLE_CELLS(document, "up to", "allocations", "bytes", "");
	for (int i = 0; i < SIZE_CLASSES; i++) {
		const struct size_class *class = &profile->sizes[i];
		char bar[BAR_WIDTH + 1] = "";

		if (!class->allocations)
			continue;
		memset(bar, '#', class->allocations * BAR_WIDTH / most);
		TABLE_CELLS(document, BYTES(size_class_limit(i)), COUNT(class->allocations),
			    BYTES(class->bytes), bar);
	}
	table_end(document);
}

static int compare_processes(const void *left, const void *right, void *metric_pointer)
{
	const struct process *a = *(struct process *const *)left,
			     *b = *(struct process *const *)right;
	enum metric metric = *(const enum metric *)metric_pointer;
	uint64_t first = a->totals.costs.of[metric], second = b->totals.costs.of[metric];

	return first != second ? (first < second ? 1 : -1) : (a > b) - (a < b);
}

static void put_process(struct document *document, const struct process *process, bool is_cpu)
{
	const struct totals *totals = &process->totals;
	const uint64_t *costs = totals->costs.of;
	char status[16];

	TABLE_CELLS(document, document_format(document, "%u", process->pid));
	if (is_cpu)
		TABLE_CELLS(document, COUNT(costs[METRIC_SAMPLES]), DURATION(totals->user_ns),
			    DURATION(totals->system_ns));
	else
		TABLE_CELLS(document, BYTES(costs[METRIC_PEAK]), BYTES(costs[METRIC_LEAKED]),
			    process->unseen && !costs[METRIC_COUNT] ? "unseen"
								    : COUNT(costs[METRIC_COUNT]));
	TABLE_CELLS(document, totals->peak_rss_bytes ? BYTES(totals->peak_rss_bytes) : "-",
		    summary_status(process, status), document_command(document, process));
}

static void put_processes(struct document *document, const struct profile *profile)
{
	VEC(const struct process *) listed = {0};
	bool is_cpu = profile_has(profile, METRIC_SAMPLES);
	enum metric metric = document->view->metric;

	vec_for_each (process, &profile->processes)
		if (process->listed)
			vec_push(&listed, process);
	if (listed.count < 2) {
		vec_free(&listed);
		return;
	}
	qsort_r(listed.items, listed.count, sizeof(*listed.items), compare_processes, &metric);

	size_t shown = MIN(listed.count, view_table_rows(document->view));

	document_heading(document, "Processes by %s (%zu of %s)", metrics[metric].title, shown,
			 COUNT(listed.count));
	table_begin(document, "rrrrrrl");
	TABLE_CELLS(document, "pid", is_cpu ? "samples" : "peak heap", is_cpu ? "user" : "leaked",
		    is_cpu ? "system" : "allocations", "peak RSS", "exit", "command");
	for (size_t i = 0; i < shown; i++)
		put_process(document, listed.items[i], is_cpu);
	table_end(document);
	vec_free(&listed);
}

static void put_regions(struct document *document, const struct profile *profile)
{
	bool is_cpu = profile_has(profile, METRIC_SAMPLES);

	if (!profile->regions.list.count || profile->filter->region)
		return;
	document_heading(document, "Regions");
	table_begin(document, "rrrrl");
	TABLE_CELLS(document, "visits", "wall time", is_cpu ? "samples" : "allocations",
		    is_cpu ? "%" : "bytes", "region");
	vec_for_each (region, &profile->regions.list)
		TABLE_CELLS(document, COUNT(region->visits), DURATION(region->wall_ns),
			    COUNT(is_cpu ? region->samples : region->allocations),
			    is_cpu ? amount_percent(region->samples,
						    profile->totals.costs.of[METRIC_SAMPLES])
					     .text
				   : BYTES(region->allocated_bytes),
			    document_code(document, region->name));
	table_end(document);
}

static void put_suppressions(struct document *document, const struct profile *profile)
{
	if (!profile->totals.suppressed_allocations)
		return;
	document_heading(document, "Suppressions used");
	table_begin(document, "rrl");
	TABLE_CELLS(document, "allocations", "bytes", "pattern");
	vec_for_each (hits, &profile->suppressed)
		if (hits->allocations)
			TABLE_CELLS(document, COUNT(hits->allocations), BYTES(hits->bytes),
				    document_code(document, hits->pattern));
	table_end(document);
}

static void put_calls(struct document *document, const struct profile *profile)
{
	AUTO_CALL_GRAPH struct call_graph graph = call_graph_new(profile, MERGE_BY_LINE);
	const struct view *view = document->view;
	bool by_function_first = view->metric == METRIC_SAMPLES;

	if (profile->names->locations.count == 1) {
		if (profile->stacks.count)
			document_paragraph(document, TONE_FAINT, "No stacks were recorded.");
		return;
	}
	if (!by_function_first)
		put_stacks(document, profile, &graph, view->metric);
	if (!view->metric_was_chosen && view->metric == METRIC_PEAK) {
		put_stacks(document, profile, &graph, METRIC_LEAKED);
		put_stacks(document, profile, &graph, METRIC_COUNT);
		put_stacks(document, profile, &graph, METRIC_MAPPED);
	}
	put_functions(document, profile, &graph, true);
	put_functions(document, profile, &graph, false);
	if (by_function_first)
		put_stacks(document, profile, &graph, view->metric);
}

void report_write(const struct view *view, const struct profile *profile)
{
	AUTO_DOCUMENT struct document document = {.view = view};

	put_summary(&document, profile);
	put_regions(&document, profile);
	put_calls(&document, profile);
	put_processes(&document, profile);
	put_sizes(&document, profile);
	put_suppressions(&document, profile);
}
