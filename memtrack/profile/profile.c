#include "profile/profile.h"

#include "util/log.h"

bool profile_require(const struct profile *profile, enum metric metric)
{
	if (profile_has(profile, metric))
		return true;
	log_error("%s has no metric '%s'; record with `%s`", profile->path, metrics[metric].name,
		  metrics[metric].recorded_by);
	return false;
}

enum metric profile_default_metric(const struct profile *profile)
{
	for_each_metric (metric)
		if (profile_has(profile, metric))
			return metric;
	return METRIC_PEAK;
}

uint64_t profile_wall_ns(const struct profile *profile)
{
	const char *name = profile->filter->region;
	const struct region *region = name ? regions_find(&profile->regions, name) : NULL;

	return region ? region->wall_ns : profile->outcome->end_ns - profile->info->start_ns;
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

void profile_free(struct profile *profile)
{
	vec_for_each (text, &profile->owned_text)
		free(*text);
	vec_free(&profile->owned_text);
	vec_free(&profile->stacks);
	vec_free(&profile->processes);
	vec_free(&profile->suppressed);
	regions_free(&profile->regions);
}
