#include "harness/tracker.h"

#include "harness/command.h"
#include "harness/options.h"
#include "util/log.h"

#define BOTH_ENGINES                                                                               \
	"events cfi lines inlines inline-scopes entry children allocator-api debug-dir "           \
	"deep-stacks frame-limit "                                                                 \
	"perf-map musl regions"
#define BPF_ONLY "static-program static-allocator own-functions attach rss mmap rmap"

struct tracker tracker;

static const char *described(const char *description, const char *key)
{
	const char *value = strstr(text("\n%s", description), text("\n%s: ", key));

	if (!value)
		return NULL;
	value += strlen(key) + 3;
	return text("%.*s", (int)strcspn(value, "\n"), value);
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
	const char *description = command_output(WORDS(tracker.adapter, "describe")) ?: "";
	tracker.offers = described(description, "offers");
	tracker.version = described(description, "version") ?: "unknown";
	tracker.unavailable = described(description, "unavailable");
	if (!tracker.offers)
		log_error("'%s describe' must print an 'offers:' line and exit 0; see "
			  "docs/adapters.md",
			  path);
	return tracker.offers != NULL;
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

static const char *trace_in(const char *folder)
{
	return text("%s/trace.memtrack", folder);
}

static struct words *memtrack_record(const struct cell *cell, const char *folder)
{
	const struct words *own_flags = directive_words(&cell->fixture->record);
	struct words *command = WORDS(options.memtrack, "record", "-o", trace_in(folder),
				      "--engine", options.engine);

	vec_for_each (flag, own_flags)
		words_add(command, text_replace(*flag, "%folder", cell_folder(cell)));
	words_add_all(command, &options.record_flags);
	return command;
}

struct words *tracker_record(const struct cell *cell, const char *folder,
			     const struct words *target, pid_t pid)
{
	struct words *command;

	if (tracker.adapter) {
		command = WORDS(tracker.adapter, target ? "record" : "attach", folder);
	} else {
		command = memtrack_record(cell, folder);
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
