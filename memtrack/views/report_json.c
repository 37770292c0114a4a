#include "profile/failures.h"
#include "profile/unexplained.h"
#include "views/changes.h"
#include "views/growth_text.h"
#include "views/holders_json.h"
#include "views/kills.h"
#include "views/report.h"
#include "views/rss_parts.h"
#include "views/summary.h"

static void put_totals(struct json *json, const struct profile *profile,
		       const struct totals *totals)
{
	json_costs(json, profile, &totals->costs);
	json_number(json, "frees", totals->frees);
	json_number(json, "leaked_allocations", totals->leaked_allocations);
	if (profile_has(profile, METRIC_UNREACHABLE))
		json_number(json, "unreachable_allocations", totals->unreachable_allocations);
	json_number(json, "earlier_frees", totals->earlier_frees);
	json_number(json, "failed_allocations", totals->failed_allocations);
	json_number(json, "suppressed_bytes", totals->suppressed_bytes);
	json_number(json, "suppressed_allocations", totals->suppressed_allocations);
	json_number(json, "mappings", totals->mappings);
	json_number(json, "mapped_bytes", totals->mapped_bytes);
	json_number(json, "peak_rss_bytes", totals->peak_rss_bytes);
	if (totals->peak_rss_is_at_least)
		json_bool(json, "peak_rss_is_at_least", true);
	json_number(json, "user_ns", totals->user_ns);
	json_number(json, "system_ns", totals->system_ns);
}

static const char *python_pool(const struct trace_info *info)
{
	if (!(info->flags & TRACE_HAS_PYTHON))
		return NULL;
	return info->flags & TRACE_HAS_POOL_ESTIMATES || trace_has_weights(info) ? "sampled"
										 : "exact";
}

void report_json_totals(struct json *json, const struct profile *profile)
{
	const struct process *command = profile_command(profile);
	struct unexplained unexplained = unexplained_find(profile);
	bool complete = profile_is_complete(profile);

	json_put_argv(json_value(json, "argv"), command->argv, command->argv_size);
	json_string(json, "engine", profile->info->engine);
	json_bool(json, "complete", complete);
	json_string(json, "incomplete_reason", complete ? NULL : profile->outcome->incomplete);
	json_number(json, "lost_events", profile->outcome->lost_events);
	json_bool(json, "attached", profile_is_attached(profile));
	json_bool(json, "reached_max_size", profile->outcome->reached_size_limit);
	json_number(json, "sample_bytes", profile->info->sample_bytes);
	json_string(json, "python_pool", python_pool(profile->info));
	put_totals(json, profile, &profile->totals);
	json_errors(json, profile, &profile->variances, NULL);
	json_number(json, "unexplained_rss_bytes", unexplained.growth - unexplained.explained);
	json_number(json, "wall_ns", profile_wall_ns(profile));
	json_number(json, "summarized_ns", profile_elapsed(profile, profile->summary_end_ns));
	json_number(json, "sample_hz", profile->info->sample_hz);
	json_number(json, "truncated_stacks", profile->truncated_calls);
}

static void put_rss(struct json *json, const char *key, const struct rss_reading *rss)
{
	if (!rss_total(rss))
		return;
	json_open(json, key, '{');
	json_number(json, "anon", rss->anon);
	json_number(json, "file", rss->file);
	json_number(json, "shared", rss->shared);
	json_number(json, "heap", rss->heap);
	json_close(json, '}');
}

static void put_process(struct json *json, const struct profile *profile,
			const struct process *process)
{
	AUTO_FREE char *title = process->title ? summary_command(process) : NULL;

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
	if (process->signal)
		json_number(json, "signal", (uint64_t)process->signal);
	else
		json_string(json, "signal", NULL);
	json_string(json, "title", title);
	json_string(json, "source", process->source ?: profile->info->engine);
	json_bool(json, "unseen", process->unseen);
	json_string(json, "unseen_reason", process->unseen);
	json_bool(json, "partly_seen", process->partly_seen);
	json_string(json, "partly_seen_reason", process->partly_seen);
	if (profile_has(profile, METRIC_UNREACHABLE)) {
		json_bool(json, "scanned", !process->unscanned);
		json_string(json, "unscanned_reason", process->unscanned);
	}
	put_totals(json, profile, &process->totals);
	if (process->rss) {
		put_rss(json, "at_highest_rss", &process->rss->highest);
		if (!process->rss->last_is_stale)
			put_rss(json, "at_end", &process->rss->last);
	}
	json_close(json, '}');
}

static void put_threads(struct json *json, const struct profile *profile)
{
	json_open(json, "threads", '[');
	vec_for_each (thread, &profile->threads) {
		if (!thread_is_active(thread))
			continue;
		json_open(json, NULL, '{');
		json_number(json, "pid", profile->processes.items[thread->process].pid);
		json_number(json, "tid", thread->tid);
		json_string(json, "name", thread->name);
		for_each_metric (metric)
			if (!(metrics[metric].trace_flags & (TRACE_HAS_MMAP | TRACE_HAS_RESIDENCY)))
				json_cost(json, profile, metric, cost_of(&thread->costs, metric));
		json_close(json, '}');
	}
	json_close(json, ']');
}

static void put_sites(struct json *json, const struct view *view, const struct profile *profile,
		      struct call_graph *graph)
{
	call_sites_sort(&graph->sites, view->metric);
	json_open(json, "sites", '[');
	for (size_t i = 0; i < MIN(graph->sites.count, view->top); i++) {
		const struct call_site *site = &graph->sites.items[i];
		struct variances variances;

		for_each_metric (metric)
			variances.of[metric] = site->variance[metric];
		json_open(json, NULL, '{');
		json_costs(json, profile, &site->costs);
		json_errors(json, profile, &variances, &site->costs);
		json_held_by(json, profile, graph, (struct stack_choice){site->node});
		json_stack(json, &graph->tree, site->node);
		json_close(json, '}');
	}
	json_close(json, ']');
}

static void put_groups(struct json *json, const struct view *view, const struct call_graph *graph,
		       enum grouping grouping)
{
	function_costs groups =
		call_tree_functions(&graph->tree, &graph->sites, view->metric, grouping);
	bool by_line = grouping == GROUP_BY_LINE;
	size_t shown = 0;

	function_costs_sort(&groups, true);
	json_open(json, by_line ? "lines" : "functions", '[');
	vec_for_each (group, &groups) {
		const struct trace_frame *frame = group->node->frame;

		if ((by_line && (!frame || !frame->file)) || shown++ >= view->top)
			continue;
		json_open(json, NULL, '{');
		json_string(json, "function", call_node_name(&graph->tree, group->node));
		if (by_line) {
			json_string(json, "file", frame->file);
			json_number(json, "line", frame->line);
		}
		json_signed(json, "self", group->self);
		json_signed(json, "inclusive", group->inclusive);
		json_close(json, '}');
	}
	json_close(json, ']');
	vec_free(&groups);
}

static void put_growing(struct json *json, const struct profile *profile,
			const struct call_graph *graph, const struct growth *growth, bool turnover)
{
	json_open(json, turnover ? "turnover" : "growing", '[');
	vec_for_each (stack, &growth->stacks) {
		if ((stack->kind == GROWTH_TURNOVER) != turnover)
			continue;
		json_open(json, NULL, '{');
		json_real(json, "bytes_per_second", stack->bytes_per_second);
		json_number(json, metrics[METRIC_LIVE].key, stack->live);
		json_number(json, "until_ns", profile_elapsed(profile, stack->until_ns));
		json_number(json, "pid", profile->processes.items[stack->life->process].pid);
		json_put_argv(json_value(json, "argv"), stack->life->argv, stack->life->argv_size);
		json_number(json, "processes", stack->lives);
		json_number(json, "stacks", stack->stacks);
		json_bool(json, "may_be_turnover", stack->kind != GROWTH_REAL);
		json_held_by(json, profile, graph,
			     (struct stack_choice){stack->node, stack->stacks > 1});
		json_stack(json, &graph->tree, stack->node);
		json_close(json, '}');
	}
	json_close(json, ']');
}

static void put_calls(struct json *json, const struct view *view, const struct profile *profile)
{
	AUTO_CALL_GRAPH struct call_graph graph = call_graph_new(profile, MERGE_BY_LINE);
	AUTO_GROWTH struct growth growth = growing_find(profile, &graph);

	json_string(json, "metric", metrics[view->metric].name);
	put_groups(json, view, &graph, GROUP_BY_NAME);
	put_groups(json, view, &graph, GROUP_BY_LINE);
	put_sites(json, view, profile, &graph);
	json_string(json, "growth_verdict", growth_verdict_key(growth.verdict));
	put_growing(json, profile, &graph, &growth, false);
	put_growing(json, profile, &graph, &growth, true);
	kills_write_json(json, view, profile, &graph);
}

static void put_failures(struct json *json, const struct profile *profile)
{
	CLEANUP(failure_list_free) struct failure_list list = failure_list_new(profile);

	json_open(json, "failures", '[');
	for (size_t i = 0; i < list.count; i++) {
		const struct failure *failure = &list.failures[i];

		json_open(json, NULL, '{');
		json_string(json, "fn", trace_string(profile->names, failure->fn));
		json_number(json, "size", failure->largest_size);
		json_number(json, "calls", failure->calls);
		json_number(json, "pid", failure->pid);
		json_stack(json, &list.tree, list.nodes[i]);
		json_close(json, '}');
	}
	json_close(json, ']');
}

static void put_residency(struct json *json, const struct profile *profile)
{
	const struct residency *residency = &profile->residency;

	if (!residency->process_count)
		return;
	json_open(json, "residency", '{');
	json_number(json, "at_ns", profile_elapsed(profile, residency->time_ns));
	json_number(json, "pid", residency->largest_pid);
	json_number(json, "processes", residency->process_count);
	json_number(json, "rss_bytes", residency->rss);
	json_open(json, "parts", '{');
	for (size_t part = 0; part < TRACE_RSS_PARTS; part++) {
		if (rss_part_is_guess(profile, part))
			json_string(json, rss_parts[part].key, NULL);
		else
			json_number(json, rss_parts[part].key, residency->parts[part]);
	}
	if (profile_is_sampled(profile))
		json_number(json, rss_unused_part.key, rss_unused_bytes(residency));
	json_close(json, '}');
	json_close(json, '}');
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
		json_region_costs(json, profile, &region->costs);
		json_close(json, '}');
	}
	json_close(json, ']');
}

void report_write_json(const struct view *view, const struct profile *profile, struct diff *budget,
		       struct rules rules)
{
	struct json json = {.out = view->out};

	json_open(&json, NULL, '{');
	report_json_totals(&json, profile);
	json_open(&json, "processes", '[');
	vec_for_each (process, &profile->processes)
		if (process->listed)
			put_process(&json, profile, process);
	json_close(&json, ']');
	put_threads(&json, profile);
	put_calls(&json, view, profile);
	put_failures(&json, profile);
	put_residency(&json, profile);
	json_holders(&json, view, profile);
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
	if (rules.count)
		changes_json_rules(&json, view, budget, rules);
	json_close(&json, '}');
}
