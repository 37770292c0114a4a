#include "views/top.h"

#include "views/amount.h"
#include "views/caveats.h"
#include "views/document.h"
#include "views/summary.h"

enum {
	MOST_STACKS = 20
};

// Processes share pages, so a sum of their RSS would be too high.
static uint64_t largest_rss(const struct profile *profile, bool has_ended)
{
	uint64_t largest = 0;

	vec_for_each (process, &profile->processes)
		if (process->listed && process->rss && (!process->exited || has_ended))
			largest = MAX(largest, rss_total(&process->rss->last));
	return largest;
}

void top_write_header(FILE *out, const struct top_view *top)
{
	static const char *const orders[] = {"live bytes", "growth", "allocation rate"};
	const struct profile *profile = top->profile;
	const uint64_t *costs = profile->totals.costs.of;
	AUTO_DOCUMENT struct document document = {.view = &(struct view){.out = out}};
	uint64_t rss = largest_rss(profile, false) ?: largest_rss(profile, true);

	fprintf(out, "At %s%s%s: %s\n", DURATION(top->activity->now_ns), *top->state ? ", " : "",
		top->state, document_command(&document, profile_command(profile)));
	fprintf(out, "Heap %s (peak %s)   %sRSS %s   %s%s%s\n", BYTES(costs[METRIC_LIVE]),
		BYTES(costs[METRIC_PEAK]), profile_listed_processes(profile) > 1 ? "largest " : "",
		rss ? BYTES(rss) : "not recorded",
		amount_of(costs[METRIC_COUNT], "allocation").text,
		profile_is_attached(profile) ? " since attaching" : "",
		profile_is_sampled(profile) ? ", estimated from samples" : "");
	fprintf(out, "By %s; growth and rates are over the last %s\n", orders[top->order],
		DURATION(top->activity->span_ns));

	AUTO_FREE char *gaps = caveats_of_gaps(profile, "This trace");

	if (*gaps)
		fprintf(out, "%.*s\n", (int)strcspn(gaps, "\n"), gaps);
	else if (profile->outcome->lost_events)
		fprintf(out, "So far %s lost.\n",
			amount_of(profile->outcome->lost_events, "event").text);
}

void top_write_table(FILE *out, const struct top_view *top, size_t first, size_t count)
{
	static const char row[] = "%10s %11s %12s %11s  %s";
	const struct activity *activity = top->activity;
	AUTO_DOCUMENT struct document document = {.view = &(struct view){.out = out}};

	fprintf(out, row, "live", "growth", "allocated", "calls", "function\n");
	for (size_t i = first; i < activity->ranking.count && i - first < count; i++) {
		const struct function_activity *function =
			&activity->functions.items[activity->ranking.items[i]];

		fprintf(out, row, BYTES(function->now.live),
			amount_change(0, function->growth, UNIT_BYTES).text,
			amount_rate(function->bytes_per_second, UNIT_BYTES).text,
			amount_rate(function->calls_per_second, UNIT_COUNT).text,
			document_code(&document, function->name));
		if (function->frame && function->frame->file)
			fprintf(out, "  %s",
				document_code(&document, basename(function->frame->file)));
		fputc('\n', out);
	}
}

static int compare_stacks(const void *left, const void *right, void *metric_pointer)
{
	enum metric metric = *(const enum metric *)metric_pointer;
	uint64_t a = (*(struct stack_costs *const *)left)->costs.of[metric];
	uint64_t b = (*(struct stack_costs *const *)right)->costs.of[metric];

	return (a < b) - (a > b);
}

void top_write_stacks(FILE *out, const struct top_view *top, uint32_t function)
{
	const struct activity *activity = top->activity;
	enum metric metric = top->order == ORDER_BY_RATE ? METRIC_ALLOCATED : METRIC_LIVE;
	AUTO_DOCUMENT struct document document = {
		.view = &(struct view){.out = out, .depth = SIZE_MAX}};
	AUTO_FREE const struct stack_costs **stacks =
		xcalloc(activity->function_of_stack.count, sizeof(void *));
	CLEANUP(call_tree_free) struct call_tree tree;
	uint32_t nodes[MOST_STACKS];
	size_t count = 0;

	for (size_t i = 0; i < activity->function_of_stack.count; i++)
		if (activity->function_of_stack.items[i] == function)
			stacks[count++] = &top->profile->stacks.items[i];
	qsort_r(stacks, count, sizeof(*stacks), compare_stacks, &metric);

	size_t shown = MIN(count, MOST_STACKS);

	for (size_t i = 0; i < shown; i++)
		nodes[i] = stacks[i]->stack;
	call_tree_init(&tree, MERGE_BY_LINE);
	call_tree_add_stacks(&tree, top->profile->names, nodes, shown);
	document_heading(&document, "Stacks of %s by %s (%zu of %s)",
			 document_code(&document, activity->functions.items[function].name),
			 metrics[metric].title, shown, COUNT(count));
	for (size_t i = 0; i < shown; i++) {
		const uint64_t *costs = stacks[i]->costs.of;
		const struct habits *habits =
			&top->profile->habits.items[stacks[i] - top->profile->stacks.items];

		document_stack(&document, BYTES(costs[METRIC_LIVE]),
			       document_format(&document, "live; %s, %s in all",
					       amount_of(costs[METRIC_COUNT], "allocation").text,
					       BYTES(costs[METRIC_ALLOCATED] -
						     habits->by_realloc.old_bytes)),
			       &tree, nodes[i]);
	}
}
