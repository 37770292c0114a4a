#include "profile/selection.h"

#include "profile/suppressions.h"
#include "util/log.h"

static bool is_in_module(const struct trace_location *location, const char *wanted)
{
	const char *name = trace_module_name(location);
	size_t size = strlen(wanted);

	return !strcmp(location->module, wanted) ||
	       (!strncmp(name, wanted, size) && (!name[size] || name[size] == '.'));
}

static bool is_in_function(const struct trace_location *location, const char *wanted)
{
	for (uint32_t i = 0; i < location->frame_count; i++)
		if (location->frames[i].function && strstr(location->frames[i].function, wanted))
			return true;
	return false;
}

static struct verdict judge_location(const struct filter *filter,
				     const struct trace_location *location)
{
	struct verdict verdict = {!filter->module, !filter->function, 0};

	if (!location)
		return verdict;
	verdict.has_module = !filter->module || is_in_module(location, filter->module);
	verdict.has_function = !filter->function || is_in_function(location, filter->function);
	if (filter->suppressions)
		verdict.suppression = suppressions_find(filter->suppressions, location);
	return verdict;
}

struct verdict selection_judge(struct selection *selection, uint32_t stack, uint32_t fn)
{
	const struct filter *filter = selection->filter;
	const struct trace_names *names = selection->names;

	if (!filter->module && !filter->function && !filter->suppressions)
		return judge_location(filter, NULL);
	for (size_t id = selection->locations.count; id < names->locations.count; id++)
		vec_push(&selection->locations, judge_location(filter, trace_location(names, id)));
	// A caller's id is below its callees', so its verdict is already known.
	for (size_t id = selection->stacks.count; id <= stack; id++) {
		struct trace_stack node = trace_stack(names, id);
		struct verdict own = selection->locations.items[node.location];
		struct verdict outer = node.depth ? selection->stacks.items[node.caller] : own;

		vec_push(&selection->stacks,
			 (struct verdict){own.has_module || outer.has_module,
					  own.has_function || outer.has_function,
					  own.suppression ? own.suppression : outer.suppression});
	}

	struct verdict verdict = selection->stacks.items[stack];

	if (filter->suppressions)
		verdict.suppression =
			suppressions_find_allocator(filter->suppressions, trace_string(names, fn))
				?: verdict.suppression;
	return verdict;
}

void selection_free(struct selection *selection)
{
	vec_free(&selection->locations);
	vec_free(&selection->stacks);
}

bool filter_selects_process(const struct filter *filter, const struct process *process)
{
	const char *program = process->argv_size ? process->argv : "";

	return (!filter->pid || filter->pid == process->pid) &&
	       (!filter->process || !strcmp(filter->process, program) ||
		!strcmp(filter->process, basename(program)));
}

static bool log_missing(const struct profile *profile, const char *what, const char *name,
			const struct string_table *choices)
{
	char list[512] = "";
	size_t used = 0;

	vec_for_each (choice, &choices->strings)
		if (used < sizeof(list))
			used += (size_t)snprintf(list + used, sizeof(list) - used, "%s%s",
						 used ? ", " : "", *choice);
	log_error("%s has no %s '%s'; it has %s%s", profile->path, what, name,
		  used ? list : "none at all", used < sizeof(list) ? "" : "...");
	return false;
}

static struct verdict judge_all_locations(const struct profile *profile)
{
	const struct filter *filter = profile->filter;
	struct verdict any = judge_location(filter, NULL);

	for (uint32_t id = 1; id < profile->recorded_names->locations.count; id++) {
		const struct trace_location *location = trace_location(profile->recorded_names, id);

		any.has_module = any.has_module || is_in_module(location, filter->module);
		any.has_function = any.has_function || is_in_function(location, filter->function);
	}
	return any;
}

bool filter_finds_frames(const struct profile *profile)
{
	struct verdict any = judge_all_locations(profile);

	return any.has_module && any.has_function;
}

bool filter_check_frames(const struct profile *profile)
{
	const struct filter *filter = profile->filter;
	struct verdict any = judge_all_locations(profile);

	if (!any.has_module) {
		CLEANUP(string_table_free) struct string_table modules = {0};

		for (uint32_t id = 1; id < profile->recorded_names->locations.count; id++)
			string_table_id(&modules, trace_module_name(trace_location(
							  profile->recorded_names, id)));
		return log_missing(profile, "module", filter->module, &modules);
	}
	if (!any.has_function)
		log_error("no function in %s has '%s' in its name; `memtrack export --format "
			  "folded --metric count` lists them",
			  profile->path, filter->function);
	return any.has_function;
}

bool filter_check_scope(const struct profile *profile)
{
	const struct filter *filter = profile->filter;

	if (filter->region && !regions_find(&profile->regions, filter->region))
		return log_missing(profile, "region", filter->region, &profile->regions.names);
	if ((filter->pid || filter->process) && !profile_listed_processes(profile)) {
		log_error("%s has no such process; `memtrack report --json` lists them",
			  profile->path);
		return false;
	}
	if (filter->tid && !profile->thread_seen) {
		log_error("%s has no event of thread %u; `memtrack export --format jsonl` shows "
			  "each event's tid",
			  profile->path, filter->tid);
		return false;
	}
	return true;
}
