#include "harness/run.h"

#include <errno.h>
#include <inttypes.h>

#include "harness/command.h"
#include "harness/compile.h"
#include "harness/judge.h"
#include "harness/launch.h"
#include "harness/options.h"
#include "harness/tracker.h"

struct trial trial_of(const struct test *test, const struct launch *launch)
{
	const struct fixture *fixture = test->fixture;

	return (struct trial){
		.fixture = fixture,
		.journal = launch->journal,
		.folder = test_folder(test),
		.span = launch->span,
		.offers = tracker.offers,
		.precision = tracker_precision(fixture),
		.scale = options.small ? SCALE_SMALL : SCALE_FULL,
		.rules = {.file = path_name(fixture->source.path),
			  .own_functions = &fixture->own_functions,
			  .lines = text_lists(tracker.offers, "lines"),
			  // musl has no unwind tables, so nothing below main can be known.
			  .entry = text_lists(tracker.offers, "entry") &&
				   !same(test->setup->allocator, "musl")},
		.attached = directive_lists(&fixture->harness, "attach"),
		.regions = directive_lists(&fixture->requires, "regions"),
		.rss_tolerance = options.rss_tolerance,
	};
}

static const char *with_log(const char *fault, const char *log)
{
	const char *tail = file_tail(log);

	return *tail ? text("%s\nstderr    %s", fault, tail) : fault;
}

static const char *past_deadline(const char *what)
{
	return text("%s was killed after %" PRIu64 " s; on a slow machine, raise --deadline", what,
		    options.deadline_seconds);
}

// Some fixtures let the tracker name a limit instead, so long as the program finishes.
static bool declines(const struct test *test, const struct launch *launch)
{
	char *said = file_read(launch_errors(launch));

	for (const char *line; (line = strsep(&said, "\n"));)
		vec_for_each (phrase, &test->fixture->may_decline)
			if (text_after(line, path_name(tracker.adapter ?: options.memtrack)) &&
			    strcasestr(line, *phrase))
				return true;
	return false;
}

static const char *judge_behaviour(const struct test *test, const struct launch *launch)
{
	struct trial trial = trial_of(test, launch);
	int expected = test->fixture->exit_status;

	if (launch->status == COMMAND_TIMED_OUT)
		return past_deadline("the program");
	const char *fault = judge_journal(&trial);
	if (launch->status == expected || launch->journal->failure || declines(test, launch))
		return fault;
	return mismatch("wrong exit status", text("%d", expected), text("%d", launch->status));
}

static const char *judge_behaviours(const struct test *test, const struct launches *launches)
{
	for (size_t i = 0; i < launches->count; i++) {
		const char *fault = judge_behaviour(test, &launches->items[i]);

		if (fault)
			return with_log(fault, launch_errors(&launches->items[i]));
	}
	return NULL;
}

// Returns what is left in the stream.
static const char *read_rest(FILE *stream)
{
	char *rest = NULL;
	size_t capacity = 0;
	bool any = getdelim(&rest, &capacity, '\0', stream) > 0;

	forever(rest);
	return any ? rest : "";
}

// An adapter whose pipe is closed early fails in its own way, which would look like the cause.
static void discard_rest(FILE *stream)
{
	char buffer[BUFSIZ];

	while (!feof(stream) && !ferror(stream) && fread(buffer, 1, sizeof(buffer), stream))
		;
}

static const char *judge_events(const struct test *test, const struct launch *launch)
{
	struct trial trial = trial_of(test, launch);

	const bool has_holders = directive_lists(&test->fixture->requires, "holders");

	trial.from_report = !tracker.adapter && (has_holders || judged_by_site(&trial));
	struct command events = {
		(trial.from_report ? tracker_report : tracker_events)(launch->folder),
		.errors = text("%s/events.log", launch->folder)};

	command_start(&events);
	const char *fault = trial.from_report ? (has_holders ? judge_holders : judge_report)(
							&trial, read_rest(events.stream))
					      : judge_stream(&trial, events.stream);
	bool read_all = feof(events.stream);
	discard_rest(events.stream);
	int status = command_wait(&events);

	if (status == COMMAND_TIMED_OUT)
		return past_deadline("reading the events");
	if (status)
		fault = text("%sreading the events failed with status %d",
			     fault && !read_all ? text("%s\nand later ", fault) : "", status);
	return fault ? with_log(with_log(fault, events.errors), launch_errors(launch)) : NULL;
}

// A program that goes wrong under the tracker is run again without it, to see whose fault it is.
static struct result blame(const struct test *test, const char *folder, const struct launch *launch,
			   const char *fault)
{
	if (!launch->journal->runs.count && !same(options.engine, "preload") &&
	    tracker_machine_lacks("bpf"))
		return result_missing(
			text("BPF is not permitted; run as root (%s)",
			     text_replace(file_tail(launch_errors(launch)), "\n", "")));
	struct launches bare = launch_test(test, folder, false);
	const char *own_fault = judge_behaviours(test, &bare);

	if (own_fault)
		return RESULT(BROKEN, text("also without a tracker: %s", own_fault));
	return RESULT(FAIL, text("only under the tracker: %s", fault));
}

// An adapter shares the program's stdout, so it could pass off its own skip as the fixture's.
static struct result confirm_skip(const struct test *test, const char *folder, const char *why)
{
	// The fixture's own reasons may hold only under a tracker, which changes its address space.
	const char *reason = text("skip(\"%.*s", (int)(strchrnul(why, '(') - why) - 1, why);
	bool is_fixtures =
		strstr(why, " (errno ") && source_contains(&test->fixture->source, reason);

	if (!tracker.adapter || options.untraced || text_after(why, NOT_OFFERED) || is_fixtures ||
	    launch_test(test, folder, false).items[0].journal->skip)
		return RESULT(SKIP, why);
	return RESULT(FAIL, text("only under the tracker: the program skips: %s", why));
}

static struct result run_in(const struct test *test, const char *folder)
{
	struct launches launches = launch_test(test, folder, !options.untraced);
	const struct launch *first = &launches.items[0];

	if (first->journal->skip)
		return confirm_skip(test, folder, first->journal->skip);
	const char *fault = judge_behaviours(test, &launches);
	if (fault)
		return options.untraced ? RESULT(BROKEN, fault) : blame(test, folder, first, fault);
	for (size_t i = 0; !fault && i < launches.count; i++)
		if (launches.items[i].traced)
			fault = judge_events(test, &launches.items[i]);
	if ((fault || first->status != test->fixture->exit_status) && declines(test, first))
		return RESULT(PASS, "the tracker named its limit, and the program finished");
	return fault ? RESULT(FAIL, fault) : RESULT(PASS, NULL);
}

static bool give_to_sudo_user(const char *folder)
{
	uint64_t user, group;

	if (geteuid() != 0 || !text_to_number(getenv("SUDO_UID") ?: "", &user) ||
	    !text_to_number(getenv("SUDO_GID") ?: "", &group))
		return true;
	return chown(folder, user, group) == 0;
}

static struct result prepare(const struct test *test)
{
	const char *lacking = test_lacks(test, tracker.offers);

	if (lacking)
		return RESULT(SKIP, text(NOT_OFFERED "%s", lacking));
	if (tracker.unavailable && !options.untraced)
		return result_missing(tracker.unavailable);
	if (!options.untraced && directive_lists(&test->fixture->requires, "rmap") &&
	    tracker_machine_lacks("rmap"))
		return RESULT(
			SKIP,
			"this kernel is real-time, or does not allow fentry on its rmap functions");
	return options.bundle ? compile_state(test) : compile_test(test);
}

const char *run_make_folder(void)
{
	char *folder = text("%s/conform-XXXXXX", path_absolute(getenv("TMPDIR") ?: "/tmp"));

	return mkdtemp(folder) && give_to_sudo_user(folder) ? folder : NULL;
}

struct result run_test(const struct test *test)
{
	struct result result = prepare(test);

	if (result.outcome != OUTCOME_PASS)
		return result;
	const char *folder = run_make_folder();
	if (!folder)
		return RESULT(BROKEN, text("cannot make a temporary folder: %s; set TMPDIR",
					   strerror(errno)));
	result = result_expecting(run_in(test, folder), test_xfail(test));
	if (options.keep)
		result.detail = text("%s\nkept      %s", result.detail ?: "", folder);
	else
		folder_remove(folder);
	return result;
}
