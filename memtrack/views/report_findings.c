// The sections of a report that answer a question: what failed, what grows, and what is resident.
#include "profile/failures.h"
#include "profile/growing.h"
#include "views/amount.h"
#include "views/report.h"
#include "views/rss_parts.h"

// In less time than this, a program that is merely starting up rises to the end too.
#define SHORTEST_TELLING_NS (100 * NS_PER_MS)

void report_failures(struct document *document, const struct profile *profile)
{
	CLEANUP(failure_list_free) struct failure_list list = failure_list_new(profile);
	size_t shown = MIN(list.count, document->view->top);

	if (!list.count)
		return;
	document_heading(document, "Failed allocations, latest first (%zu of %s)", shown,
			 amount_of(list.count, "stack").text);
	for (size_t i = 0; i < shown; i++) {
		const struct failure *failure = &list.failures[i];
		const char *function = trace_string(profile->names, failure->fn) ?: "the allocator";
		const char *when =
			document_format(document, "%s gave process %u no memory at %s",
					document_code(document, function), failure->pid,
					DURATION(profile_elapsed(profile, failure->last_ns)));

		if (failure->calls > 1)
			when = document_format(document, "%s; the largest of %s that failed", when,
					       amount_of(failure->calls, "call").text);
		document_stack(document, BYTES(failure->largest_size), when, &list.tree,
			       list.nodes[i]);
	}
}

static void put_growing(struct document *document, const struct call_graph *graph,
			const growing_stacks *stacks, bool turnover)
{
	size_t count = 0, shown = 0;

	vec_for_each (stack, stacks)
		count += stack->is_turnover == turnover;
	if (!count)
		return;

	size_t limit = MIN(count, turnover ? document->view->top : view_table_rows(document->view));

	document_heading(document, "%s (%zu of %s)",
			 turnover ? "Rising, but probably only replacing older blocks"
				  : "Still growing",
			 limit, COUNT(count));
	vec_for_each (stack, stacks)
		if (stack->is_turnover == turnover && shown++ < limit)
			document_stack(
				document, amount_rate(stack->bytes_per_second, UNIT_BYTES).text,
				document_format(document, "%s live at the end", BYTES(stack->live)),
				&graph->tree, stack->node);
}

void report_growing(struct document *document, const struct profile *profile,
		    const struct call_graph *graph)
{
	if (profile_wall_ns(profile) < SHORTEST_TELLING_NS)
		return;

	growing_stacks stacks = growing_find(profile, graph);

	put_growing(document, graph, &stacks, false);
	put_growing(document, graph, &stacks, true);
	vec_free(&stacks);
}

void report_residency(struct document *document, const struct profile *profile)
{
	const struct residency *residency = &profile->residency;

	if (!profile_has(profile, METRIC_RESIDENT))
		return;
	if (!residency->process_count) {
		document_paragraph(document, TONE_PLAIN,
				   "The program ended before its resident pages could be read.");
		return;
	}

	AUTO_FREE char *subject = rss_parts_subject(profile);
	AUTO_FREE char *conclusion = rss_parts_conclusion(residency);

	document_heading(document, "What is resident: %s", subject);
	table_begin(document, "rrl");
	TABLE_CELLS(document, "", "", "");
	for (size_t part = 0; part < TRACE_RSS_PARTS; part++)
		if (residency->parts[part])
			TABLE_CELLS(document, BYTES(residency->parts[part]),
				    amount_percent(residency->parts[part], residency->rss).text,
				    rss_parts[part].title);
	table_end(document);
	document_paragraph(document, TONE_PLAIN, "%s", conclusion);
}
