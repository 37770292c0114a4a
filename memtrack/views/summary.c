#include "views/summary.h"

#include "views/amount.h"
#include "views/text.h"

#define ADD_ROW(rows, label, value, ...)                                                           \
	vec_push(rows, (struct summary_row){label, xstrdup(value), xasprintf(__VA_ARGS__)})

static void add_heap(summary *rows, const struct profile *profile)
{
	const struct totals *totals = &profile->totals;
	const uint64_t *costs = totals->costs.of;
	uint64_t start_ns = MIN(profile->info->start_ns, profile->peak_ns);

	ADD_ROW(rows, "Peak heap", BYTES(costs[METRIC_PEAK]), "at %s",
		DURATION(profile->peak_ns - start_ns));
	ADD_ROW(rows, "Leaked", BYTES(costs[METRIC_LEAKED]), "in %s",
		amount_of(totals->leaked_allocations, "allocation").text);
	if (profile->filter->suppressions)
		ADD_ROW(rows, "Suppressed", BYTES(totals->suppressed_bytes), "in %s",
			amount_of(totals->suppressed_allocations, "leaked allocation").text);
	ADD_ROW(rows, "Allocations", COUNT(costs[METRIC_COUNT]), "%s in all, %s freed",
		BYTES(costs[METRIC_ALLOCATED]), COUNT(totals->frees));
	ADD_ROW(rows, "Temporary", COUNT(costs[METRIC_TEMPORARY]), "%s of allocations",
		amount_percent(costs[METRIC_TEMPORARY], costs[METRIC_COUNT]).text);
}

static void add_times(summary *rows, const struct profile *profile)
{
	const char *scope = profile->filter->region ? "of the whole run" : "";

	ADD_ROW(rows, "User time", DURATION(profile->totals.user_ns), "%s", scope);
	ADD_ROW(rows, "System time", DURATION(profile->totals.system_ns), "%s", scope);
}

static void add_rss(summary *rows, const struct profile *profile)
{
	uint64_t peak = profile->totals.peak_rss_bytes;
	const struct rss_reading *rss = NULL;

	vec_for_each (process, &profile->processes)
		if (process->listed && process->totals.peak_rss_bytes == peak)
			rss = &process->highest_rss;
	if (!rss || !peak)
		return;
	if (rss_total(rss))
		ADD_ROW(rows, "Peak RSS", BYTES(peak),
			"%s anonymous, %s file-backed and %s shared, with %s of heap live",
			BYTES(rss->anon), BYTES(rss->file), BYTES(rss->shared), BYTES(rss->heap));
	else
		ADD_ROW(rows, "Peak RSS", BYTES(peak), "%s",
			profile_listed_processes(profile) > 1 ? "of the largest process" : "");
}

summary summary_of(const struct profile *profile)
{
	const struct totals *totals = &profile->totals;
	bool is_cpu = profile_has(profile, METRIC_SAMPLES);
	summary rows = {0};

	if (profile_has(profile, METRIC_PEAK))
		add_heap(&rows, profile);
	if (profile_has(profile, METRIC_MAPPED))
		ADD_ROW(&rows, "Peak mapped", BYTES(totals->costs.of[METRIC_MAPPED]),
			"%s in %s, counted apart from the heap", BYTES(totals->mapped_bytes),
			amount_of(totals->mappings, "mapping").text);
	if (!is_cpu)
		add_rss(&rows, profile);
	ADD_ROW(&rows, "Wall time", DURATION(profile_wall_ns(profile)), "%s",
		amount_of(profile_listed_processes(profile), "process").text);
	if (is_cpu) {
		add_times(&rows, profile);
		add_rss(&rows, profile);
		ADD_ROW(&rows, "Samples", COUNT(totals->costs.of[METRIC_SAMPLES]), "at %u Hz",
			profile->info->sample_hz);
	}
	if (profile->truncated_calls)
		ADD_ROW(&rows, "Cut stacks", COUNT(profile->truncated_calls),
			"these stop short of their thread's entry");
	return rows;
}

void summary_free(summary *rows)
{
	vec_for_each (row, rows) {
		free(row->value);
		free(row->note);
	}
	vec_free(rows);
}

char *summary_filter(const struct filter *filter)
{
	AUTO_FREE char *pid = filter->pid ? xasprintf("%u", filter->pid) : NULL;
	AUTO_FREE char *tid = filter->tid ? xasprintf("%u", filter->tid) : NULL;
	const char *const flags[][2] = {
		{"region", filter->region},
		{"process", filter->process},
		{"pid", pid},
		{"tid", tid},
		{"module", filter->module},
		{"function", filter->function},
	};
	struct text_buffer buffer;
	FILE *out = text_buffer_open(&buffer);

	for (size_t i = 0; i < ARRAY_SIZE(flags); i++)
		if (flags[i][1])
			fprintf(out, "%s--%s %s", ftell(out) ? " " : "", flags[i][0], flags[i][1]);
	return text_buffer_close(&buffer);
}

const char *summary_status(const struct process *process, char text[static 16])
{
	snprintf(text, 16, "%d", process->status);
	return !process->exited ? "running" : process->status < 0 ? "ended" : text;
}
