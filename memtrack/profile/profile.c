#include "profile/profile.h"

#include <math.h>

#include "util/log.h"

// Why a trace that was recorded for the metric cannot give it all the same, or NULL.
static const char *obstacle(const struct profile *profile, enum metric metric)
{
	if (metric == METRIC_TEMPORARY && profile_is_sampled(profile))
		return "it is sampled, and that metric needs every call; record without --sample";
	if (metric == METRIC_TEMPORARY && profile_has_estimates(profile))
		return "it samples Python's small objects, and that metric needs every call; "
		       "record with --python-objects";
	if (metric == METRIC_PINNED && profile_is_sampled(profile))
		return "it is sampled, so it does not show which blocks share a page; record "
		       "without "
		       "--sample";
	if (metrics[metric].trace_flags & TRACE_HAS_RESIDENCY &&
	    filter_picks_blocks(profile->filter))
		return "resident pages are recorded by stack, not by block; leave out the filters "
		       "by "
		       "thread, region, size and age";
	if (metric == METRIC_HELD && filter_picks_blocks(profile->filter))
		return "holders are recorded by stack, not by block; leave out the filters by "
		       "thread, region, size and age";
	return NULL;
}

static bool was_recorded(const struct profile *profile, enum metric metric)
{
	return !(metrics[metric].trace_flags & ~profile->info->flags);
}

bool profile_has(const struct profile *profile, enum metric metric)
{
	return was_recorded(profile, metric) && !obstacle(profile, metric);
}

bool profile_withholds(const struct profile *profile, enum metric metric)
{
	return was_recorded(profile, metric) &&
	       ((metric == METRIC_TEMPORARY && profile_has_estimates(profile)) ||
		(metric == METRIC_PINNED && profile_is_sampled(profile)));
}

// Without samples the variance comes out as zero, yet a sampling interval's worth of bytes gives no
// sample about once in three tries. A stack's other figures are left alone, since those of blocks
// that are much larger than the interval are really exact.
double profile_stated_variance(const struct profile *profile, enum metric metric, double variance,
			       bool may_lack_samples)
{
	enum {
		SMALLEST_USUAL_BLOCK = 16,
		LARGEST_SMALL_BLOCK = 64
	};
	bool is_count = metrics[metric].unit == UNIT_COUNT;
	double interval = (double)profile->info->sample_bytes;
	double unseen = is_count ? interval / SMALLEST_USUAL_BLOCK
				 : fmax(interval, (double)profile->thinnest_interval);
	// A single sample of a small block would have given a count this much.
	bool shows_small_blocks = is_count && sqrt(variance) >= interval / LARGEST_SMALL_BLOCK;

	return may_lack_samples && !(metrics[metric].trace_flags & TRACE_HAS_MMAP) &&
			       !shows_small_blocks
		       ? fmax(variance, unseen * unseen)
		       : variance;
}

bool profile_is_blurred(const struct profile *profile)
{
	double interval = (double)profile->info->sample_bytes;
	double live = fmax((double)profile->totals.costs.of[METRIC_LIVE], interval);

	return profile->misplaced_byte_ns >
	       sqrt(live * interval) * (double)profile_wall_ns(profile);
}

bool profile_require(const struct profile *profile, enum metric metric)
{
	if (!was_recorded(profile, metric))
		log_error("%s has no metric '%s'; record with `%s`", profile->path,
			  metrics[metric].name, metrics[metric].recorded_by);
	else if (obstacle(profile, metric))
		log_error("%s cannot give the metric '%s': %s", profile->path, metrics[metric].name,
			  obstacle(profile, metric));
	return profile_has(profile, metric);
}

enum metric profile_default_metric(const struct profile *profile)
{
	if (profile_has(profile, METRIC_LIVE) && profile->filter->times.at)
		return METRIC_LIVE;
	for_each_metric (metric)
		if (profile_has(profile, metric))
			return metric;
	return METRIC_PEAK;
}

uint64_t profile_wall_ns(const struct profile *profile)
{
	const char *name = profile->filter->region;
	const struct region *region = name ? regions_find(&profile->regions, name) : NULL;
	const struct window *window = &profile->window;

	if (region)
		return region->wall_ns;
	return (window->has_end ? window->to_ns
				: profile_elapsed(profile, profile->outcome->end_ns)) -
	       window->from_ns;
}

const struct process *profile_command(const struct profile *profile)
{
	static const struct process nothing = {.parent = NO_PROCESS};

	vec_for_each (process, &profile->processes)
		if (process->listed)
			return process;
	return &nothing;
}

size_t profile_listed_processes(const struct profile *profile)
{
	size_t count = 0;

	vec_for_each (process, &profile->processes)
		count += process->listed;
	return count;
}

const struct process *profile_unscanned(const struct profile *profile)
{
	vec_for_each (process, &profile->processes)
		if (process->listed && process->unscanned)
			return process;
	return NULL;
}

const struct process *profile_unseen(const struct profile *profile)
{
	vec_for_each (process, &profile->processes)
		if (process->listed && (process->unseen || process->partly_seen))
			return process;
	return NULL;
}

bool profile_still_runs(const struct profile *profile)
{
	vec_for_each (process, &profile->processes)
		if (process->listed && !process->exited)
			return true;
	return false;
}

bool profile_is_threaded(const struct profile *profile)
{
	AUTO_FREE bool *allocates = xcalloc(profile->processes.count, sizeof(*allocates));

	vec_for_each (thread, &profile->threads)
		if (thread->costs.of[METRIC_COUNT] && TAKE(allocates[thread->process], true))
			return true;
	return false;
}

void profile_free(struct profile *profile)
{
	vec_for_each (text, &profile->owned_text)
		free(*text);
	vec_for_each (stack, &profile->stacks)
		trail_free(&stack->trail);
	vec_for_each (life, &profile->lives)
		life_free(life);
	vec_for_each (process, &profile->processes)
		free(process->rss);
	vec_free(&profile->owned_text);
	vec_free(&profile->stacks);
	vec_free(&profile->habits);
	vec_free(&profile->stack_variances);
	vec_free(&profile->own_peaks);
	vec_free(&profile->processes);
	vec_free(&profile->threads);
	vec_free(&profile->suppressed);
	vec_free(&profile->failures);
	vec_for_each (kill, &profile->kills)
		vec_free(&kill->stacks);
	vec_free(&profile->kills);
	vec_free(&profile->lives);
	holders_free(&profile->holders);
	regions_free(&profile->regions);
}
