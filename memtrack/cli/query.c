#include "cli/query.h"

#include "util/log.h"
#include "views/text.h"

bool query_prepare(struct query *query, size_t default_top)
{
	struct view *view = &query->view;

	view->metric_was_chosen = query->metric_name;
	if (query->metric_name && !metric_parse(query->metric_name, &view->metric))
		return false;
	vec_for_each (path, &query->suppression_paths) {
		if (!suppressions_load(&query->suppressions, *path))
			return false;
		query->filter.suppressions = &query->suppressions;
	}
	if (!output_open(&query->output, query->output_path))
		return false;
	view->out = query->output.file;
	view->color = output_wants_color(&query->output);
	view->top_was_chosen = query->top != NOT_GIVEN;
	view->top = !view->top_was_chosen ? default_top : query->top ? query->top : SIZE_MAX;
	view->depth = query->depth ? query->depth : SIZE_MAX;
	return true;
}

struct replay *query_open(struct query *query, const char *path)
{
	if (output_would_replace(query->output_path, path))
		return NULL;

	AUTO_REPLAY struct replay *replay = replay_open(path, &query->filter);

	if (!replay)
		return NULL;
	if (!query->metric_name) {
		query->view.metric = profile_default_metric(&replay->profile);
		query->metric_name = metrics[query->view.metric].name;
	}
	return profile_require(&replay->profile, query->view.metric) ? TAKE_PTR(replay) : NULL;
}

void query_free(struct query *query)
{
	vec_free(&query->suppression_paths);
	suppressions_free(&query->suppressions);
	output_discard(&query->output);
}

void warn_of_gaps(const struct profile *profile)
{
	const struct process *first = NULL;
	size_t unseen = 0;

	if (!profile_is_complete(profile))
		log_warning("%s is incomplete: %s", profile->path, profile->outcome->incomplete);
	vec_for_each (process, &profile->processes)
		if (process->listed && process->unseen && !unseen++)
			first = process;
	if (!first)
		return;

	AUTO_FREE char *reason = text_escaped(first->unseen, TEXT_PLAIN);

	log_warning("%s lacks the allocations of process %u%s: %s", profile->path, first->pid,
		    unseen > 1 ? " and others" : "", reason);
}
