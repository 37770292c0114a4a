#include "cli/gating.h"

#include <sys/stat.h>

#include "cli/commands.h"
#include "util/log.h"
#include "views/changes.h"

enum {
	EXPLAINED_REGIONS = 3 // for each rule; each costs another reading of every trace
};

bool gating_parse(struct gating *gating)
{
	vec_for_each (text, &gating->texts) {
		struct threshold rule;

		if (!gate_parse_rule(&rule, *text, gating->is_budget))
			return false;
		vec_push(&gating->thresholds, rule);
	}
	gating->rules = (struct rules){gating->thresholds.items, gating->thresholds.count};
	return true;
}

// A rule's verdict must not depend on the format, so rules choose whether stacks are folded: those
// on each stack see them as people do, and those on functions' shares see every function.
bool gating_folds(const struct gating *gating, bool is_for_people)
{
	vec_for_each (rule, &gating->thresholds) {
		if (rule->subject == SUBJECT_SELF)
			return false;
		is_for_people |= rule->scope == SCOPE_STACK;
	}
	return is_for_people;
}

static bool can_judge(const struct gating *gating)
{
	vec_for_each (rule, &gating->thresholds)
		if (!gate_can_judge(&gating->diff, rule))
			return false;
	return true;
}

bool gating_compare(struct gating *gating, const struct runs runs[SIDES])
{
	diff_init(&gating->diff, runs);
	gating->diff.spares_threads = gating->spares_threads;
	return can_judge(gating);
}

bool gating_measure(struct gating *gating, const struct profile *profile)
{
	if (gating->rules.count)
		diff_init_budget(&gating->diff, profile);
	return can_judge(gating);
}

static const struct profile *read_again(struct gating *gating, struct query *query,
					const struct profile *run)
{
	struct stat status;
	struct replay *replay = stat(run->path, &status) || S_ISFIFO(status.st_mode)
					? NULL
					: query_open(query, run->path);

	vec_push(&gating->replays, replay);
	return replay ? replay_finish(replay) : NULL;
}

// The diff of what the query now selects, or NULL if a trace cannot be read again.
static struct diff *compare_again(struct gating *gating, struct query *query)
{
	struct runs runs[SIDES] = {gating->diff.runs[SIDE_BASE], gating->diff.runs[SIDE_HEAD]};

	for (enum side side = diff_first_side(&gating->diff); side < SIDES; side++)
		for (size_t i = 0; i < runs[side].count; i++)
			if (!(runs[side].items[i] = read_again(gating, query, runs[side].items[i])))
				return NULL;

	struct diff *diff = xmalloc(sizeof(*diff));

	if (gating->is_budget)
		diff_init_budget(diff, runs[SIDE_HEAD].items[0]);
	else
		diff_init(diff, runs);
	return diff;
}

void gating_explain_regions(struct gating *gating, struct query *query)
{
	struct diff *diff = &gating->diff;
	const struct filter whole = query->filter;

	vec_for_each (rule, &gating->thresholds) {
		if (rule->scope != SCOPE_REGION)
			continue;

		size_t count = diff_rank_regions(diff, (enum metric)rule->subject, rule);

		for (size_t i = 0; i < MIN(count, EXPLAINED_REGIONS); i++) {
			struct matched_region *region =
				&diff->regions.items[diff->region_changes.items[i].region];

			query->filter.region = region->name;
			region->alone = region->alone ?: compare_again(gating, query);
		}
	}
	query->filter = whole;
}

bool gating_write_budget(struct gating *gating, struct query *query)
{
	if (!gating->rules.count)
		return true;
	gating_explain_regions(gating, query);
	changes_write_budget(&query->view, &gating->diff, gating->rules);
	if (gating_status(gating, false) && !query->view.full)
		return false;
	fputc('\n', query->view.out);
	return true;
}

static void log_ruling(const struct threshold *rule, struct ruling ruling)
{
	if (ruling.fails)
		log_note("the rule '%s' failed", rule->text);
	else if (ruling.is_spared)
		log_note("the rule '%s' is met, but --spare-threads passes it", rule->text);
	else if (ruling.is_within_noise)
		log_note("the rule '%s' is met, but by no more than noise, so it passes",
			 rule->text);
	if (ruling.lacks_runs)
		log_warning("%s", changes_threads_warning);
	if (ruling.lacks_names)
		log_warning("%s", changes_names_warning);
}

int gating_status(const struct gating *gating, bool logs)
{
	int status = EXIT_SUCCESS;

	vec_for_each (rule, &gating->thresholds) {
		struct ruling ruling = gate_judge(&gating->diff, rule);

		if (ruling.fails)
			status = EXIT_GATE_FAILED;
		if (logs)
			log_ruling(rule, ruling);
	}
	return status;
}

void gating_free(struct gating *gating)
{
	diff_free(&gating->diff);
	vec_for_each (replay, &gating->replays)
		replay_free(*replay);
	vec_free(&gating->replays);
	vec_free(&gating->thresholds);
	vec_free(&gating->texts);
}
