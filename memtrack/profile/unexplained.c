#include "profile/unexplained.h"

#include <math.h>

enum {
	LEAST_BYTES = 32 << 20,
	// A large program's own code can be this much.
	LEAST_BYTES_WITH_FILES = 128 << 20,
	BLOCK_OVERHEAD = 32,
};

// What the process had before any of its calls could be recorded.
static uint64_t baseline(const struct profile *profile, const struct process *process)
{
	if (process->attached)
		return process->rss && rss_total(&process->rss->first) ? process->rss->first.anon
								       : UINT64_MAX;
	if (!process->has_execed && process->parent != NO_PROCESS)
		return profile->processes.items[process->parent].totals.peak_rss_bytes;
	return 0;
}

static struct unexplained examine(const struct profile *profile, const struct process *process)
{
	static const struct process_rss nothing;
	const struct process_rss *rss = process->rss ?: &nothing;
	const uint64_t *costs = process->totals.costs.of;
	uint64_t before = baseline(profile, process);
	uint64_t explained = costs[METRIC_PEAK] + costs[METRIC_MAPPED];
	// Sampling sees too few blocks to count them, so it assumes small ones.
	uint64_t overhead = profile_is_sampled(profile) ? costs[METRIC_PEAK]
							: rss->most_blocks * BLOCK_OVERHEAD;
	// Thinned samples may have missed a short rise.
	double missed =
		profile->thinnest_interval ? 2 * sqrt(profile->variances.of[METRIC_PEAK]) : 0;
	uint64_t allowed = 2 * (explained + overhead + (uint64_t)fmin(missed, 0x1p48));
	struct unexplained found = {process, excess_over(rss->highest_anon, before), explained,
				    true};

	if (found.growth > allowed + LEAST_BYTES)
		return found;
	// Without --rss, all that is known of the highest moment is its total. After an attach,
	// format 2 has that of the process's whole life.
	found.growth = excess_over(
		excess_over(process->totals.peak_rss_bytes, rss->last.file + rss->last.shared),
		before);
	found.is_anonymous = false;
	if (!rss_total(&rss->highest) && !process->attached &&
	    found.growth > allowed + (rss_total(&rss->last) ? LEAST_BYTES : LEAST_BYTES_WITH_FILES))
		return found;
	return (struct unexplained){0};
}

struct unexplained unexplained_find(const struct profile *profile)
{
	const struct filter *filter = profile->filter;
	struct unexplained most = {0};

	// A part of the heap is not meant to explain the whole process.
	if (!profile_has(profile, METRIC_PEAK) || profile->info->flags & TRACE_HAS_REGIONS ||
	    filter_narrows_processes(filter) || window_is_requested(&filter->times))
		return most;
	vec_for_each (process, &profile->processes) {
		struct unexplained found = process->listed && !process->unseen
						   ? examine(profile, process)
						   : (struct unexplained){0};

		if (found.growth - found.explained > most.growth - most.explained)
			most = found;
	}
	return most;
}
