#include "views/report.h"

static void put_totals(struct json *json, const struct totals *totals)
{
	json_costs(json, &totals->costs);
	json_number(json, "frees", totals->frees);
	json_number(json, "leaked_allocations", totals->leaked_allocations);
	json_number(json, "suppressed_bytes", totals->suppressed_bytes);
	json_number(json, "suppressed_allocations", totals->suppressed_allocations);
	json_number(json, "mappings", totals->mappings);
	json_number(json, "mapped_bytes", totals->mapped_bytes);
	json_number(json, "peak_rss_bytes", totals->peak_rss_bytes);
	json_number(json, "user_ns", totals->user_ns);
	json_number(json, "system_ns", totals->system_ns);
}

void report_json_totals(struct json *json, const struct profile *profile)
{
	const struct process *command = profile_command(profile);
	bool complete = profile_is_complete(profile);

	json_put_argv(json_value(json, "argv"), command->argv, command->argv_size);
	json_string(json, "engine", profile->info->engine);
	json_bool(json, "complete", complete);
	json_string(json, "incomplete_reason", complete ? NULL : profile->outcome->incomplete);
	json_number(json, "lost_events", profile->outcome->lost_events);
	put_totals(json, &profile->totals);
	json_number(json, "wall_ns", profile_wall_ns(profile));
	json_number(json, "sample_hz", profile->info->sample_hz);
	json_number(json, "truncated_stacks", profile->truncated_calls);
}

static void put_process(struct json *json, const struct profile *profile,
			const struct process *process)
{
	const struct rss_reading *rss = &process->highest_rss;

	json_open(json, NULL, '{');
	json_number(json, "pid", process->pid);
	if (process->parent == NO_PROCESS)
		json_string(json, "parent_pid", NULL);
	else
		json_number(json, "parent_pid", profile->processes.items[process->parent].pid);
	json_put_argv(json_value(json, "argv"), process->argv, process->argv_size);
	if (process->exited && process->status >= 0)
		fprintf(json_value(json, "status"), "%d", process->status);
	else
		json_string(json, "status", NULL);
	json_bool(json, "unseen", process->unseen);
	json_string(json, "unseen_reason", process->unseen);
	put_totals(json, &process->totals);
	if (rss_total(rss)) {
		json_open(json, "at_highest_rss", '{');
		json_number(json, "anon", rss->anon);
		json_number(json, "file", rss->file);
		json_number(json, "shared", rss->shared);
		json_number(json, "heap", rss->heap);
		json_close(json, '}');
	}
	json_close(json, '}');
}

static void put_calls(struct json *json, const struct view *view, const struct profile *profile)
{
	AUTO_CALL_GRAPH struct call_graph graph = call_graph_new(profile, MERGE_BY_LINE);
	function_costs functions = call_tree_functions(&graph.tree, &graph.sites, view->metric);

	json_string(json, "metric", metrics[view->metric].name);
	call_sites_sort(&graph.sites, view->metric);
	json_open(json, "sites", '[');
	for (size_t i = 0; i < MIN(graph.sites.count, view->top); i++) {
		json_open(json, NULL, '{');
		json_costs(json, &graph.sites.items[i].costs);
		json_stack(json, &graph.tree, graph.sites.items[i].node);
		json_close(json, '}');
	}
	json_close(json, ']');

	function_costs_sort(&functions, true);
	json_open(json, "functions", '[');
	for (size_t i = 0; i < MIN(functions.count, view->top); i++) {
		const struct function_cost *function = &functions.items[i];

		json_open(json, NULL, '{');
		json_string(json, "function", call_node_name(&graph.tree, function->node));
		json_number(json, "self", function->self);
		json_number(json, "inclusive", function->inclusive);
		json_close(json, '}');
	}
	json_close(json, ']');
	vec_free(&functions);
}

static void put_sizes(struct json *json, const struct profile *profile)
{
	json_open(json, "sizes", '[');
	for (int i = 0; i < SIZE_CLASSES; i++) {
		if (!profile->sizes[i].allocations)
			continue;
		json_open(json, NULL, '{');
		json_number(json, "up_to_bytes", size_class_limit(i));
		json_number(json, "allocations", profile->sizes[i].allocations);
		json_number(json, "allocated_bytes", profile->sizes[i].bytes);
		json_close(json, '}');
	}
	json_close(json, ']');
}

static void put_regions(struct json *json, const struct profile *profile)
{
	const char *wanted = profile->filter->region;

	json_open(json, "regions", '[');
	vec_for_each (region, &profile->regions.list) {
		if (wanted && strcmp(wanted, region->name) != 0)
			continue;
		json_open(json, NULL, '{');
		json_string(json, "name", region->name);
		json_number(json, "visits", region->visits);
		json_number(json, "wall_ns", region->wall_ns);
		json_number(json, "allocations", region->allocations);
		json_number(json, "allocated_bytes", region->allocated_bytes);
		json_number(json, "samples", region->samples);
		json_close(json, '}');
	}
	json_close(json, ']');
}

void report_write_json(const struct view *view, const struct profile *profile)
{
	struct json json = {.out = view->out};

	json_open(&json, NULL, '{');
	report_json_totals(&json, profile);
	json_open(&json, "processes", '[');
	vec_for_each (process, &profile->processes)
		if (process->listed)
			put_process(&json, profile, process);
	json_close(&json, ']');
	put_calls(&json, view, profile);
	put_sizes(&json, profile);
	put_regions(&json, profile);
	json_open(&json, "suppressions", '[');
	vec_for_each (hits, &profile->suppressed) {
		json_open(&json, NULL, '{');
		json_string(&json, "pattern", hits->pattern);
		json_number(&json, "allocations", hits->allocations);
		json_number(&json, "bytes", hits->bytes);
		json_close(&json, '}');
	}
	json_close(&json, ']');
	json_close(&json, '}');
}
