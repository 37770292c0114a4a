#include "profile/replay.h"

#include <sys/stat.h>

#include "util/log.h"

enum {
	READS_BETWEEN_CLOCK_CHECKS = 4096
};

// Finds which visits belong to a region, some of which may be named only when they stop.
static bool find_visits(const char *path, const char *name, visit_flags *visits)
{
	CLEANUP(regions_free) struct regions regions = {.wanted_name = name};
	const struct costs nothing = {0};
	struct trace_event event;
	struct stat status;

	if (!stat(path, &status) && S_ISFIFO(status.st_mode)) {
		log_error("--region reads %s twice, which a pipe does not allow; save it to a file",
			  path);
		return false;
	}

	struct trace_reader *reader = trace_reader_open(path);

	if (!reader)
		return false;
	while (trace_reader_next(reader, &event))
		if (event.type == TRACE_REGION)
			regions_mark(&regions, &event, &nothing);
	regions_finish(&regions, 0, &nothing);
	trace_reader_free(reader);
	*visits = TAKE(regions.wanted_visits, (visit_flags){0});
	return true;
}

struct replay *replay_new(struct trace_reader *reader, const char *path,
			  const struct filter *filter)
{
	struct replay *replay = xcalloc(1, sizeof(*replay));
	struct profile *profile = &replay->profile;

	replay->reader = reader;
	replay->filters_events = filter->pid || filter->tid || filter->process || filter->module ||
				 filter->function || filter->region;
	replay->shows_progress = isatty(STDERR_FILENO);
	replay->progress_due_ns = monotonic_ns() + 500 * NS_PER_MS;
	profile->path = path;
	profile->filter = filter;
	profile->info = trace_reader_info(reader);
	profile->names = trace_reader_names(reader);
	profile->outcome = trace_reader_outcome(reader);
	ledger_init(&replay->ledger, profile);
	return replay;
}

struct replay *replay_open(const char *path, const struct filter *filter)
{
	visit_flags visits = {0};

	if (filter->region && !find_visits(path, filter->region, &visits))
		return NULL;

	struct trace_reader *reader = trace_reader_open(path);

	if (!reader) {
		vec_free(&visits);
		return NULL;
	}

	struct replay *replay = replay_new(reader, path, filter);

	replay->profile.regions.wanted_visits = visits;
	return replay;
}

static void show_progress(struct replay *replay)
{
	if (!replay->shows_progress || monotonic_ns() < replay->progress_due_ns)
		return;
	fprintf(stderr, "\rreading the trace: %u%%", trace_reader_percent(replay->reader));
	replay->progress_shown = true;
	replay->progress_due_ns = monotonic_ns() + 100 * NS_PER_MS;
}

static void finish(struct replay *replay)
{
	if (replay->progress_shown)
		fputs("\r\033[K", stderr);
	ledger_finish(&replay->ledger);
	replay->finished = true;
}

// Finishes the profile when the events run out.
static size_t read_events(struct replay *replay, struct trace_event *events, size_t limit)
{
	if (replay->finished)
		return 0;
	if (replay->ledger.too_many_processes)
		trace_reader_abandon(replay->reader,
				     "it has more than the limit of 1,048,576 processes");

	size_t count = trace_reader_read(replay->reader, events, limit);

	if (!count)
		finish(replay);
	else if (++replay->reads % READS_BETWEEN_CLOCK_CHECKS == 0)
		show_progress(replay);
	return count;
}

bool replay_next(struct replay *replay, struct trace_event *event)
{
	while (read_events(replay, event, 1))
		if (ledger_apply(&replay->ledger, event) || !replay->filters_events)
			return true;
	return false;
}

const struct profile *replay_finish(struct replay *replay)
{
	struct trace_event events[128];

	for (size_t count; (count = read_events(replay, events, ARRAY_SIZE(events)));)
		ledger_apply_all(&replay->ledger, events, count);
	return &replay->profile;
}

void replay_free(struct replay *replay)
{
	if (!replay)
		return;
	replay->ledger.listener = NULL;
	if (!replay->finished)
		finish(replay);
	profile_free(&replay->profile);
	trace_reader_free(replay->reader);
	free(replay);
}
