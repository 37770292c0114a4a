#include "cli/query.h"

#include <errno.h>

#include "util/log.h"
#include "views/caveats.h"

static bool check_ranges(const struct filter *filter)
{
	if (filter->max_size && filter->min_size > filter->max_size)
		log_error("--min-size is above --max-size, so no block would count; swap them");
	else if (filter->max_age_ns && filter->min_age_ns > filter->max_age_ns)
		log_error("--min-age is above --max-age, so no block would count; swap them");
	else
		return true;
	return false;
}

static bool prepare_names(struct query *query)
{
	const struct debug_search *search = &query->debug_search;
	const char *servers = getenv("DEBUGINFOD_URLS");

	vec_for_each (folder, &search->folders) {
		if (!access(*folder, R_OK))
			continue;
		log_error(
			"cannot read --debug-dir %s: %s; name the folder that has the debug files",
			*folder, strerror(errno));
		return false;
	}
	if (search->use_debuginfod && !(servers && *servers))
		log_warning("--debuginfod has no server to ask; set DEBUGINFOD_URLS");
	if (search->folders.count || search->use_debuginfod)
		query->filter.debug_search = search;
	return true;
}

bool query_prepare_folding(struct query *query, bool is_for_people)
{
	struct fold_rules *rules = &query->fold_rules;

	if (query->fold && query->no_fold) {
		log_error("--fold and --no-fold exclude each other; choose one");
		return false;
	}
	vec_for_each (pattern, &query->hidden)
		if (!fold_rules_hide(rules, *pattern))
			return false;
	rules->folds_runtime =
		!query->no_fold && (is_for_people || query->fold || query->hidden.count);
	if (rules->folds_runtime || query->hidden.count)
		query->filter.fold_rules = rules;
	return prepare_names(query);
}

bool query_prepare(struct query *query, size_t default_top, bool is_for_people)
{
	struct view *view = &query->view;

	if (!check_ranges(&query->filter) || !query_prepare_folding(query, is_for_people))
		return false;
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
	view->depth_was_chosen = query->depth != NOT_GIVEN;
	view->depth = !view->depth_was_chosen ? 8 : query->depth ? query->depth : SIZE_MAX;
	return true;
}

bool query_output_ends_with(const struct query *query, const char *extension)
{
	const char *path = query->output_path;

	return path && strlen(path) >= strlen(extension) &&
	       !strcasecmp(path + strlen(path) - strlen(extension), extension);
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
	fold_rules_warn_of_unused(&query->fold_rules);
	vec_free(&query->suppression_paths);
	vec_free(&query->hidden);
	vec_free(&query->debug_search.folders);
	fold_rules_free(&query->fold_rules);
	suppressions_free(&query->suppressions);
	output_discard(&query->output);
}

void warn_of_gaps(const struct profile *profile)
{
	AUTO_FREE char *text = caveats_of_gaps(profile, profile->path);

	for (char *rest, *line = strtok_r(text, "\n", &rest); line;
	     line = strtok_r(NULL, "\n", &rest))
		log_warning("%s", line);
}
