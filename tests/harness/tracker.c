#include "harness/tracker.h"

#include <inttypes.h>

#include "harness/command.h"
#include "harness/features.h"
#include "harness/options.h"
#include "util/log.h"

#define BOTH_ENGINES                                                                               \
	"events cfi lines inlines inline-scopes entry children allocator-api debug-dir "           \
	"deep-stacks frame-limit "                                                                 \
	"perf-map musl regions sampling leak-check holders resident static-allocator "             \
	"own-functions attach"
#define BPF_ONLY "static-program rss mmap rmap rmap-addresses"

struct tracker tracker;

static const char *described(const char *description, const char *key)
{
	const char *value = strstr(text("\n%s", description), text("\n%s:", key));

	if (!value)
		return NULL;
	value += strlen(key) + 2;
	value += strspn(value, " \t");
	size_t length = strcspn(value, "\r\n");
	while (length && strchr(" \t", value[length - 1]))
		length--;
	return text("%.*s", (int)length, value);
}

static const char *unknown_allocator(const char *list)
{
	const struct words *globs = words_split(list);

	vec_for_each (glob, globs) {
		size_t i = 0;

		while (i < setup_count && !setup_matches(&setups[i], *glob))
			i++;
		if (i == setup_count)
			return *glob;
	}
	return globs->count ? NULL : "";
}

// Returns what is wrong with the description. A name that was misspelt, and so ignored, would leave
// less to compare, and a tracker could then pass that was never compared at all.
static const char *read_description(const char *description)
{
	const char *sizes = described(description, "sizes") ?: "exact";
	const char *interval = described(description, "sample-bytes") ?: "0";

	tracker.offers = described(description, "offers");
	tracker.allocators = described(description, "allocators");
	tracker.version = described(description, "version") ?: "unknown";
	tracker.unavailable = described(description, "unavailable");
	tracker.precision.rounded_sizes = same(sizes, "rounded");
	if (!tracker.offers)
		return "must print an 'offers:' line and exit 0";
	tracker.offers = text_replace(tracker.offers, "\t", " ");
	if (features_unknown(tracker.offers))
		return text("offers '%s', which is no feature; separate these with spaces: %s",
			    features_unknown(tracker.offers), features_known);
	if (!text_lists(tracker.offers, "events") && !text_lists(tracker.offers, "totals") &&
	    !text_lists(tracker.offers, "leaks") && !text_lists(tracker.offers, "leak-check"))
		return "offers nothing to compare; add events, totals, leaks or leak-check";
	if (text_lists(tracker.offers, "holders"))
		return "offers holders, for which adapters have no format; leave it out";
	if (tracker.allocators && unknown_allocator(tracker.allocators))
		return text("names the allocator '%s', which the suite does not have",
			    unknown_allocator(tracker.allocators));
	if (!text_lists("exact rounded", sizes))
		return "must say 'sizes: exact' or 'sizes: rounded'";
	if (!text_to_number(interval, &tracker.precision.sample_bytes))
		return "must give a size, such as 512K, after 'sample-bytes:'";
	if (tracker.precision.sample_bytes)
		tracker.offers = text("%s sampling", tracker.offers);
	return NULL;
}

static bool open_adapter(void)
{
	const char *name = options.tracker;
	const char *path = strchr(name, '/') ? name : text("%s/adapters/%s", options.share, name);

	if (!path_exists(path))
		path = text("%s.py", path);
	if (access(path, X_OK) != 0) {
		log_error("no tracker is named %s; choose memtrack, one in %s/adapters, or a path",
			  name, options.share);
		return false;
	}
	tracker.adapter = path_absolute(path);
	const char *fault =
		read_description(command_output(WORDS(tracker.adapter, "describe")) ?: "");
	if (fault)
		log_error("'%s describe' %s; see docs/reference/adapters.md", path, fault);
	return !fault;
}

bool tracker_open(void)
{
	if (!same(options.tracker, "memtrack"))
		return open_adapter();
	tracker.offers = same(options.engine, "preload") ? BOTH_ENGINES : BOTH_ENGINES " " BPF_ONLY;
	if (!command_exists(options.memtrack))
		tracker.unavailable = text("cannot run %s; build it, or name it with --memtrack",
					   options.memtrack);
	return true;
}

const char *tracker_version(void)
{
	if (tracker.adapter)
		return tracker.version;
	const struct words *words =
		words_split(command_output(WORDS(options.memtrack, "--version")) ?: "");
	return words->count > 1 ? words->items[1] : "unknown";
}

struct precision tracker_precision(const struct fixture *fixture)
{
	struct precision precision = tracker.precision;

	precision.sample_bytes = precision.sample_bytes ?: fixture->sample_bytes;
	return precision;
}

struct words *tracker_environment(const struct fixture *fixture)
{
	struct words *environment = NEW(struct words);

	if (tracker.adapter && fixture->sample_bytes)
		words_add(environment,
			  text("CONFORM_SAMPLE_BYTES=%" PRIu64, fixture->sample_bytes));
	if (tracker.adapter && directive_lists(&fixture->requires, "leak-check"))
		words_add(environment, "CONFORM_LEAK_CHECK=1");
	return environment;
}

static const char *trace_in(const char *folder)
{
	return text("%s/trace.memtrack", folder);
}

static struct words *memtrack_record(const struct test *test, const char *folder)
{
	const struct words *own_flags = directive_words(&test->fixture->record);
	struct words *command = WORDS(options.memtrack, "record", "-o", trace_in(folder),
				      "--engine", options.engine);

	vec_for_each (flag, own_flags)
		words_add(command, text_replace(*flag, "%folder", test_folder(test)));
	if (test->fixture->sample_bytes)
		words_add(command, text("--sample=%" PRIu64, test->fixture->sample_bytes));
	if (directive_lists(&test->fixture->requires, "leak-check"))
		words_add(command, "--leak-check");
	if (directive_lists(&test->fixture->requires, "holders"))
		words_add(command, "--holders");
	words_add_all(command, &options.record_flags);
	return command;
}

struct words *tracker_record(const struct test *test, const char *folder,
			     const struct words *target, pid_t pid)
{
	struct words *command;

	if (tracker.adapter) {
		command = WORDS(tracker.adapter, target ? "record" : "attach", folder);
	} else {
		command = memtrack_record(test, folder);
		words_add(command, target ? "--" : "--pid");
	}
	words_add_all(command, target ?: WORDS(text("%d", pid)));
	return command;
}

struct words *tracker_events(const char *folder)
{
	if (tracker.adapter)
		return WORDS(tracker.adapter, "events", folder);
	return WORDS(options.memtrack, "export", trace_in(folder), "--format", "jsonl");
}

struct words *tracker_report(const char *folder)
{
	return WORDS(options.memtrack, "report", trace_in(folder), "--json", "--metric=count",
		     "--top=100000");
}

const char *tracker_preload_variable(void)
{
	return tracker.adapter ? "CONFORM_PRELOAD" : "LD_PRELOAD";
}

bool tracker_machine_lacks(const char *feature)
{
	struct command doctor = {.argv = WORDS(options.memtrack, "doctor", "--json")};
	AUTO_FREE char *report = NULL;
	size_t capacity = 0;

	if (tracker.adapter)
		return false;
	command_start(&doctor);
	bool answered = getdelim(&report, &capacity, '\0', doctor.stream) > 0;
	command_wait(&doctor);
	return answered && strstr(text_replace(report, " ", ""), text("\"%s\":false", feature));
}
