#include "cli/test_limits.h"

#include <sys/stat.h>

#include "cli/gating.h"
#include "record/loop.h"
#include "util/log.h"
#include "views/changes.h"

enum {
	SHOWN_STACKS = 3,
	SHOWN_FRAMES = 8
};

struct test_limits {
	struct query query;
	struct replay *replay;
};

struct test_limits *test_limits_new(void)
{
	return xcalloc(1, sizeof(struct test_limits));
}

static bool open_trace(struct test_limits *limits, const struct recording *recording)
{
	const char *path = recording_options(recording)->output;
	struct trace_reader *reader = NULL;
	struct stat status;

	user_rights_begin(recording_user(recording));
	if (stat(path, &status) || !S_ISREG(status.st_mode))
		log_error("the trace is not in an ordinary file, so it cannot be read back; name a "
			  "file with -o");
	else
		reader = trace_reader_open(path);
	user_rights_end(recording_user(recording));
	if (reader && query_prepare_folding(&limits->query, true))
		limits->replay = replay_new(reader, path, &limits->query.filter);
	return limits->replay;
}

static const struct profile *read_test(struct test_limits *limits, struct recording *recording,
				       const char *region)
{
	recording_catch_up(recording);
	recording_write_waiting(recording);
	loop_flush(recording);
	limits->query.filter.region = region;
	if (!limits->replay && !open_trace(limits, recording))
		return NULL;

	const struct profile *profile = replay_next_stretch(limits->replay);

	if (profile_has_estimates(profile))
		log_error(
			"a sampled trace has only estimates; record without --python and --sample");
	else if (!regions_find(&profile->regions, region))
		log_error("the trace lacks this test; make room for it, or raise --max-size");
	else
		return profile;
	return NULL;
}

static enum limit_verdict judge(struct gating *gating, const struct profile *profile, FILE *out)
{
	struct view view = {.out = out, .top = SHOWN_STACKS, .depth = SHOWN_FRAMES};

	if (!profile || !gating_measure(gating, profile))
		return LIMIT_UNJUDGED;
	if (!gating_status(gating, false))
		return LIMIT_KEPT;
	changes_write_budget(&view, &gating->diff, gating->rules);
	return LIMIT_BROKEN;
}

enum limit_verdict test_limits_judge(void *context, struct recording *recording, const char *region,
				     char *rules, FILE *out)
{
	AUTO_GATING struct gating gating = {.is_budget = true};
	enum limit_verdict verdict = LIMIT_UNJUDGED;

	while (rules)
		vec_push(&gating.texts, strsep(&rules, ";"));
	log_errors_to(out);
	if (gating_parse(&gating))
		verdict = judge(&gating, read_test(context, recording, region), out);
	log_errors_to(NULL);
	return verdict;
}

void test_limits_free(struct test_limits **limits)
{
	replay_free((*limits)->replay);
	query_free(&(*limits)->query);
	free(*limits);
}
