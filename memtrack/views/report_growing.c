// The section "Still growing" of a report.
#include "views/amount.h"
#include "views/growth_text.h"
#include "views/report.h"

static const char *const headings[GROWTH_KINDS] = {
	[GROWTH_REAL] = "Still growing",
	[GROWTH_UNDECIDED] =
		"Rising; it cannot be told yet whether these only replace older blocks",
	[GROWTH_TURNOVER] = "Rising, but probably only replacing older blocks",
};

static void put_entry(struct document *document, const struct profile *profile,
		      const struct call_graph *graph, const struct growing_stack *stack)
{
	AUTO_FREE char *remark = growth_remark(profile, stack);
	AUTO_FREE char *command = growth_command(profile, stack);
	AUTO_FREE char *processes = growth_processes(profile, stack);
	const char *detail = document_format(document, "%s live%s", BYTES(stack->live),
					     stack->ended_early ? "" : " at the end");

	if (command)
		detail = document_format(document, "%s in %s (%s)", detail, processes,
					 document_code(document, command));
	if (*remark)
		detail = document_format(document, "%s; %s", detail, remark);
	document_stack(document, amount_rate(stack->bytes_per_second, UNIT_BYTES).text, detail,
		       &graph->tree, stack->node);
}

// Returns whether there is any of that kind.
static bool put_kind(struct document *document, const struct profile *profile,
		     const struct call_graph *graph, const struct growth *growth,
		     enum growth_kind kind)
{
	size_t count = 0, shown = 0;

	vec_for_each (stack, &growth->stacks)
		count += stack->kind == kind;
	if (!count)
		return false;

	size_t limit = MIN(count, kind == GROWTH_TURNOVER ? document->view->top
							  : view_table_rows(document->view));

	document_heading(document, "%s (%zu of %s)", headings[kind], limit, COUNT(count));
	vec_for_each (stack, &growth->stacks)
		if (stack->kind == kind && shown++ < limit)
			put_entry(document, profile, graph, stack);
	return true;
}

void report_growing(struct document *document, const struct profile *profile,
		    const struct call_graph *graph)
{
	AUTO_GROWTH struct growth growth = growing_find(profile, graph);
	AUTO_FREE char *conclusion = growth_conclusion(profile, &growth);

	if (!put_kind(document, profile, graph, &growth, GROWTH_REAL)) {
		document_heading(document, "%s", headings[GROWTH_REAL]);
		if (growth.verdict == GROWTH_FOUND)
			document_paragraph(
				document, TONE_PLAIN,
				"Nothing is sure to grow yet. Record for longer: turnover "
				"levels off, and a leak does not.");
	}
	if (*conclusion)
		document_paragraph(document, TONE_PLAIN, "%s", conclusion);
	put_kind(document, profile, graph, &growth, GROWTH_UNDECIDED);
	put_kind(document, profile, graph, &growth, GROWTH_TURNOVER);
}
