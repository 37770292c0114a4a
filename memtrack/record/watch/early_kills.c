#include "record/watch/early_kills.h"

#include <signal.h>
#include <sys/inotify.h>
#include <sys/stat.h>

#include "record/lifecycle.h"
#include "record/memory_group.h"
#include "util/log.h"

// By then a recorded victim has been seen to be dying, even on a busy machine.
#define PATIENCE_NS (3 * NS_PER_SECOND)

struct early_kills {
	struct recording *recording;
	struct memory_group group;
	uint64_t inode; // of the cgroup that the count is from
	// The cgroup may be removed a moment after a kill, so its count is read as soon as it
	// changes.
	int notices;
	uint64_t counted, explained;
	uint64_t counted_ns, differs_since_ns;
};

static void count(void *context)
{
	struct early_kills *kills = context;
	struct memory_group *group = &kills->group, machine = {0};
	char notices[4096];
	struct stat status;

	while (read(kills->notices, notices, sizeof(notices)) > 0)
		continue;
	if (stat(group->folder, &status))
		return;
	if (TAKE(kills->inode, status.st_ino) != status.st_ino)
		group->kills = 0;
	memory_group_count_kills(group, monotonic_ns());
	if (!group->unclaimed)
		return;
	kills->counted += TAKE(group->unclaimed, 0);
	kills->counted_ns = monotonic_ns();

	// A cgroup that has gone meanwhile would seem to have no limit.
	struct trace_pressure earlier = group->reading;

	memory_group_read_machine(&machine);
	memory_group_read(group, &machine);
	if (earlier.limit && access(group->folder, F_OK))
		group->reading = earlier;
}

static void report(struct early_kills *kills)
{
	static const char name[] = "[not attached to]";
	const struct trace_pressure *reading = &kills->group.reading;
	struct trace_pressure kill = {TRACE_PRESSURE_KILLED, reading->limit,
				      reading->is_of_machine};

	process_executed(kills->recording, TRACE_UNKNOWN_PID, name, sizeof(name),
			 kills->counted_ns);
	recording_event(kills->recording, NULL,
			&(struct trace_event){TRACE_PRESSURE, TRACE_UNKNOWN_PID, TRACE_UNKNOWN_PID,
					      .time_ns = kills->counted_ns, .pressure = &kill});
	process_exited(kills->recording, TRACE_UNKNOWN_PID, SIGKILL, kills->counted_ns);
	log_warning("a process was killed for memory before it could be attached to: %s %.1f MiB",
		    kill.is_of_machine ? "the machine has" : "its cgroup's limit is",
		    (double)kill.limit / (1 << 20));
}

// The recording's count is the higher if a cgroup went before its own could be read.
static void settle(struct early_kills *kills, uint64_t patience_ns)
{
	uint64_t claimed = recording_kill_count(kills->recording), now_ns = monotonic_ns();

	if (kills->counted == claimed + kills->explained) {
		kills->differs_since_ns = 0;
		return;
	}
	kills->differs_since_ns = kills->differs_since_ns ?: now_ns;
	if (now_ns - kills->differs_since_ns < patience_ns)
		return;
	// The latest may be of a recorded process after all.
	if (now_ns - kills->counted_ns < patience_ns &&
	    kills->counted > claimed + kills->explained + 1) {
		report(kills);
		kills->explained++;
	} else if (now_ns - kills->counted_ns >= patience_ns) {
		for (; kills->counted > claimed + kills->explained; kills->explained++)
			report(kills);
		kills->counted = claimed + kills->explained;
	}
}

void early_kills_look(struct early_kills *kills)
{
	AUTO_FREE char *events = xasprintf("%s/memory.events", kills->group.folder);

	inotify_add_watch(kills->notices, events, IN_MODIFY);
	count(kills);
	settle(kills, PATIENCE_NS);
}

struct early_kills *early_kills_open(struct recording *recording, const char *cgroup)
{
	struct early_kills *kills = xmalloc(sizeof(*kills));

	*kills = (struct early_kills){recording,
				      {xstrdup(cgroup), strstr(cgroup, CGROUPS "/memory/")},
				      .notices = inotify_init1(IN_NONBLOCK | IN_CLOEXEC)};
	count(kills);
	kills->counted = 0; // those from before
	if (kills->notices >= 0)
		loop_watch(recording, kills->notices, count, kills);
	return kills;
}

void early_kills_close(struct early_kills *kills)
{
	if (!kills)
		return;
	if (recording_has_begun(kills->recording))
		settle(kills, 0);
	loop_unwatch(kills->recording, kills->notices);
	cleanup_close(&kills->notices);
	free(kills->group.folder);
	free(kills);
}
