// The tables that close a report: sizes, processes, threads, regions and suppressions.
#include "views/amount.h"
#include "views/report.h"
#include "views/summary.h"

enum {
	BAR_WIDTH = 24
};

void report_sizes(struct document *document, const struct profile *profile)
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
	wide first = cost_of(&a->totals.costs, metric), second = cost_of(&b->totals.costs, metric);

	return first != second ? (first < second ? 1 : -1) : (a > b) - (a < b);
}

// Beside the peak and the allocations, a row has room for one more metric.
static enum metric middle_metric(enum metric chosen)
{
	return chosen == METRIC_PEAK || chosen == METRIC_COUNT ? METRIC_LEAKED : chosen;
}

static const char *column_title(const struct profile *profile, enum metric metric)
{
	if (metric != METRIC_LEAKED)
		return metrics[metric].name;
	return profile_still_runs(profile) ? "live at end" : "live at exit";
}

static void put_process(struct document *document, const struct process *process, bool is_cpu)
{
	enum metric middle = middle_metric(document->view->metric);
	const struct totals *totals = &process->totals;
	const uint64_t *costs = totals->costs.of;
	char status[16];

	TABLE_CELLS(document, document_format(document, "%u", process->pid));
	if (is_cpu)
		TABLE_CELLS(document, COUNT(costs[METRIC_SAMPLES]), DURATION(totals->user_ns),
			    DURATION(totals->system_ns));
	else
		TABLE_CELLS(document, BYTES(costs[METRIC_PEAK]),
			    amount_in(cost_of(&totals->costs, middle), middle).text,
			    process->unseen && !costs[METRIC_COUNT] ? "unseen"
								    : COUNT(costs[METRIC_COUNT]));
	TABLE_CELLS(document,
		    totals->peak_rss_bytes
			    ? document_format(document, "%s%s", BYTES(totals->peak_rss_bytes),
					      totals->peak_rss_is_at_least ? "+" : "")
			    : "-",
		    summary_status(process, status), document_command(document, process));
}

void report_processes(struct document *document, const struct profile *profile)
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

	document_heading(document, "Processes by %s (%zu of %s)",
			 summary_metric_title(profile, metric), shown, COUNT(listed.count));
	table_begin(document, "rrrrrrl");
	TABLE_CELLS(document, "pid", is_cpu ? "samples" : "peak heap",
		    is_cpu ? "user" : column_title(profile, middle_metric(metric)),
		    is_cpu ? "system" : "allocations", "peak RSS", "exit", "command");
	for (size_t i = 0; i < shown; i++)
		put_process(document, listed.items[i], is_cpu);
	table_end(document);
	vec_free(&listed);
}

static int compare_threads(const void *left, const void *right, void *metric_pointer)
{
	const struct thread_costs *a = *(struct thread_costs *const *)left,
				  *b = *(struct thread_costs *const *)right;
	enum metric metric = *(const enum metric *)metric_pointer;
	wide first = cost_of(&a->costs, metric), second = cost_of(&b->costs, metric);

	return first != second ? (first < second ? 1 : -1) : (a > b) - (a < b);
}

static void put_thread(struct document *document, const struct profile *profile,
		       const struct thread_costs *thread, enum metric middle)
{
	const uint64_t *costs = thread->costs.of;

	TABLE_CELLS(document, document_format(document, "%u", thread->tid),
		    document_format(document, "%u", profile->processes.items[thread->process].pid));
	if (middle == METRIC_SAMPLES)
		TABLE_CELLS(document, COUNT(costs[middle]),
			    amount_percent(costs[middle], profile->totals.costs.of[middle]).text);
	else
		TABLE_CELLS(document, BYTES(costs[METRIC_PEAK]),
			    amount_in(cost_of(&thread->costs, middle), middle).text,
			    COUNT(costs[METRIC_COUNT]));
	TABLE_CELLS(document, document_code(document, thread->name ?: ""));
}

void report_threads(struct document *document, const struct profile *profile)
{
	enum metric metric = document->view->metric;
	VEC(const struct thread_costs *) active = {0};
	bool any_further = false;

	// Mappings and pages belong to no thread.
	if (metrics[metric].trace_flags & (TRACE_HAS_MMAP | TRACE_HAS_RESIDENCY))
		metric = METRIC_PEAK;
	vec_for_each (thread, &profile->threads) {
		if (!thread_is_active(thread))
			continue;
		vec_push(&active, thread);
		any_further |= thread->tid != profile->processes.items[thread->process].pid;
	}
	if (any_further) {
		size_t shown = MIN(active.count, view_table_rows(document->view));
		bool is_cpu = metric == METRIC_SAMPLES;

		qsort_r(active.items, active.count, sizeof(*active.items), compare_threads,
			&metric);
		document_heading(document, "Threads by %s (%zu of %s)",
				 summary_metric_title(profile, metric), shown, COUNT(active.count));
		table_begin(document, is_cpu ? "rrrrl" : "rrrrrl");
		TABLE_CELLS(document, "tid", "pid");
		if (is_cpu)
			TABLE_CELLS(document, "samples", "%", "name");
		else
			TABLE_CELLS(document, "peak heap",
				    column_title(profile, middle_metric(metric)), "allocations",
				    "name");
		for (size_t i = 0; i < shown; i++)
			put_thread(document, profile, active.items[i], middle_metric(metric));
		table_end(document);
	}
	vec_free(&active);
}

void report_suppressions(struct document *document, const struct profile *profile)
{
	size_t rows = 0;

	if (!profile->totals.suppressed_allocations)
		return;
	document_heading(document, "Suppressions used");
	table_begin(document, "rrl");
	TABLE_CELLS(document, "allocations", "bytes", "pattern");
	vec_for_each (hits, &profile->suppressed)
		if (hits->allocations && rows++ < (document->view->table_rows ?: SIZE_MAX))
			TABLE_CELLS(document, COUNT(hits->allocations), BYTES(hits->bytes),
				    document_code(document, hits->pattern));
	table_end(document);
}
