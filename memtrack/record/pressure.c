// Kills for memory. The kernel counts them for each cgroup and for the machine, but does not say
// whom it killed. So a kill is put down to a recorded process that is dying of SIGKILL just when
// the count of its cgroup rises.
//
// By then the memory has been given back, so what filled it is read ahead, a few times a second.
// While a process is close to its limit the trace says so, since the recorder may be killed too.
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>

#include "record/state.h"
#include "util/log.h"

#define CGROUPS "/sys/fs/cgroup"
#define REFRESH_INTERVAL_NS (200 * NS_PER_MS)
// The kernel counts a kill just before it sends the signal.
#define CLAIM_NS (500 * NS_PER_MS)

enum {
	REFRESH_SHARE = 100, // refreshing takes at most one part in this many of the time
	URGENCY = 10,        // or so many times as much, near a limit
	HIGH_PERCENT = 90,
	LOOKAHEAD_REFRESHES = 5, // a process is also close if it would get there in so many
};

struct memory_group {
	char *folder; // NULL for the machine
	bool is_version_1;
	unsigned int users;
	uint64_t kills, unclaimed, unclaimed_since_ns;
	// Of the limit that is nearest to being reached. `others` has all the anonymous memory.
	struct trace_pressure reading;
	uint64_t room, last_room;
	bool has_gone;
};

// PART_PRESSURE
struct process_pressure {
	struct memory_group *group;
	struct trace_pressure last, written;
	char name[16];
	bool is_victim;
};

// The file's text after a newline, or just that. The caller frees it.
static char *read_text(const char *folder, const char *name)
{
	AUTO_FREE char *path = xasprintf("%s/%s", folder, name);
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	char text[16384] = "\n";

	for (ssize_t got = 1, size = 1; fd >= 0 && got > 0; size += MAX(got, 0))
		got = read(fd, text + size, sizeof(text) - 1 - (size_t)size);
	return xstrdup(text);
}

// `label` starts with a newline.
static uint64_t number_after(const char *text, const char *label)
{
	const char *at = strstr(text, label);

	return at ? strtoull(at + strlen(label), NULL, 10) : 0;
}

static uint64_t read_number(const char *folder, const char *name)
{
	AUTO_FREE char *text = read_text(folder, name);

	return number_after(text, "\n");
}

static uint64_t less(uint64_t value, uint64_t part)
{
	return value - MIN(value, part);
}

// What is left once the page cache has been given up.
static uint64_t room_in(const struct trace_pressure *reading)
{
	return less(reading->limit, reading->others + reading->shared + reading->kernel);
}

static void read_machine(struct memory_group *machine)
{
	AUTO_FREE char *text = read_text("/proc", "meminfo");
	uint64_t shared = number_after(text, "\nShmem:");

	machine->reading = (struct trace_pressure){
		.limit = number_after(text, "\nMemTotal:") << 10,
		.is_of_machine = true,
		.others = number_after(text, "\nAnonPages:") << 10,
		.page_cache = less(number_after(text, "\nCached:"), shared) << 10,
		.shared = shared << 10,
		.kernel =
			(number_after(text, "\nSUnreclaim:") + number_after(text, "\nPageTables:") +
			 number_after(text, "\nKernelStack:"))
			<< 10};
	machine->room = room_in(&machine->reading) + (number_after(text, "\nSwapFree:") << 10);
}

static struct trace_pressure read_cgroup(const char *folder, bool is_version_1, uint64_t limit)
{
	AUTO_FREE char *text = read_text(folder, "memory.stat");
	uint64_t shared = number_after(text, is_version_1 ? "\ntotal_shmem " : "\nshmem ");

	return (struct trace_pressure){
		.limit = limit,
		.others = number_after(text, is_version_1 ? "\ntotal_rss " : "\nanon "),
		.page_cache = less(number_after(text, is_version_1 ? "\ntotal_cache " : "\nfile "),
				   shared),
		.shared = shared,
		.kernel = is_version_1 ? read_number(folder, "memory.kmem.usage_in_bytes")
				       : number_after(text, "\nslab_unreclaimable ") +
						 number_after(text, "\npagetables ") +
						 number_after(text, "\nkernel_stack ") +
						 number_after(text, "\nsock ")};
}

// The limit may be that of a cgroup further up, or the machine's.
static void read_group(struct memory_group *group, const struct memory_group *machine)
{
	AUTO_FREE char *folder = xstrdup(group->folder);

	group->reading = machine->reading;
	group->last_room = TAKE(group->room, machine->room);
	for (; strlen(folder) >= strlen(CGROUPS); *strrchr(folder, '/') = '\0') {
		uint64_t limit = read_number(folder, group->is_version_1 ? "memory.limit_in_bytes"
									 : "memory.max");

		if (!limit || limit >= machine->reading.limit)
			continue;

		struct trace_pressure reading = read_cgroup(folder, group->is_version_1, limit);

		if (room_in(&reading) < group->room) {
			group->reading = reading;
			group->room = room_in(&reading);
		}
	}
}

static void count_kills(struct memory_group *group, uint64_t now_ns)
{
	AUTO_FREE char *text =
		!group->folder ? read_text("/proc", "vmstat")
			       : read_text(group->folder, group->is_version_1 ? "memory.oom_control"
									      : "memory.events");
	uint64_t kills = number_after(text, "\noom_kill ");

	// Without the memory controller, a cgroup has no count either.
	group->has_gone = !strstr(text, "\noom_kill ");
	if (now_ns - group->unclaimed_since_ns > CLAIM_NS)
		group->unclaimed = 0;
	if (kills > group->kills) {
		group->unclaimed += kills - group->kills;
		group->unclaimed_since_ns = now_ns;
	}
	group->kills = kills;
}

// A service manager may remove the cgroup before its count has been read.
static bool claims_kill(struct pressures *pressures, struct memory_group *group)
{
	struct memory_group *machine = pressures->machine;

	if (!(group->has_gone ? machine : group)->unclaimed)
		return false;
	group->unclaimed = less(group->unclaimed, 1);
	machine->unclaimed = less(machine->unclaimed, 1);
	return true;
}

// NULL if the process has gone.
static char *memory_cgroup_of(pid_t pid, bool *is_version_1)
{
	AUTO_FREE char *text = proc_read(pid, "cgroup", NULL);
	const char *old = text ? strstr(text, ":memory:") : NULL;
	const char *line = old ?: text ? strstr(text, "0::/") : NULL;
	const char *path = line ? strchr(line, '/') : NULL;

	*is_version_1 = old;
	return path ? xasprintf(CGROUPS "%s%.*s", old ? "/memory" : "", (int)strcspn(path, "\n"),
				path)
		    : NULL;
}

static void leave_group(struct pressures *pressures, struct memory_group *group)
{
	if (!group || --group->users)
		return;
	vec_for_each (entry, &pressures->groups)
		if (*entry == group)
			vec_swap_remove(&pressures->groups, entry);
	free(group->folder);
	free(group);
}

static void find_group(struct pressures *pressures, pid_t pid, struct process_pressure *process)
{
	bool is_version_1;
	AUTO_FREE char *folder = memory_cgroup_of(pid, &is_version_1);
	struct memory_group *group = NULL;

	if (!folder)
		return;
	if (!pressures->machine) {
		pressures->machine = xcalloc(1, sizeof(*pressures->machine));
		count_kills(pressures->machine, 0);
		pressures->machine->unclaimed = 0;
		read_machine(pressures->machine);
	}
	vec_for_each (known, &pressures->groups)
		if (!strcmp((*known)->folder, folder))
			group = *known;
	if (!group) {
		group = xmalloc(sizeof(*group));
		*group = (struct memory_group){TAKE_PTR(folder), is_version_1};
		count_kills(group, 0);
		group->unclaimed = 0;
		read_group(group, pressures->machine);
		vec_push(&pressures->groups, group);
	}
	group->users++;
	leave_group(pressures, TAKE(process->group, group));
}

void pressure_forget(struct recording *recording, pid_t pid)
{
	AUTO_FREE struct process_pressure *process = process_part(recording, pid, PART_PRESSURE);

	if (!process)
		return;
	leave_group(&recording->pressures, process->group);
	process_set_part(recording, pid, PART_PRESSURE, NULL);
}

void pressure_note(struct recording *recording, const struct trace_event *event)
{
	pid_t pid = (pid_t)event->pid;
	struct process_pressure *process = process_part(recording, pid, PART_PRESSURE);
	const struct process_pressure *parent =
		event->type == TRACE_FORK
			? process_part(recording, (pid_t)event->fork.parent_pid, PART_PRESSURE)
			: NULL;

	if (event->type == TRACE_EXIT) {
		pressure_forget(recording, pid);
		return;
	}
	if (!process)
		process_set_part(recording, pid, PART_PRESSURE,
				 process = xcalloc(1, sizeof(*process)));
	if (event->type == TRACE_EXEC && event->argv.size)
		snprintf(process->name, sizeof(process->name), "%s", basename(event->argv.bytes));
	if (parent)
		memcpy(process->name, parent->name, sizeof(process->name));
	// A child is taken to be in its parent's cgroup until the next refresh.
	if (!process->group && parent && parent->group)
		(process->group = parent->group)->users++;
	else if (!process->group)
		find_group(&recording->pressures, pid, process);
}

static void write_pressure(struct recording *recording, pid_t pid, struct process_pressure *process,
			   enum trace_pressure_state state, uint64_t time_ns)
{
	process->written = process->last;
	process->written.state = state;
	recording_event(recording, NULL,
			&(struct trace_event){TRACE_PRESSURE, (uint32_t)pid, (uint32_t)pid,
					      .time_ns = time_ns, .pressure = &process->written});
	recording->flushed_ns = 0; // the next round writes it out
}

static bool is_near_limit(const struct memory_group *group)
{
	uint64_t loss = less(group->last_room, group->room);

	return less(group->room, loss * LOOKAHEAD_REFRESHES) <
	       group->reading.limit / 100 * (100 - HIGH_PERCENT);
}

// The kernel kills the largest process, so a small one is in no danger.
static void tell_of_pressure(struct recording *recording, pid_t pid,
			     struct process_pressure *process)
{
	const struct trace_pressure *last = &process->last, *written = &process->written;
	bool is_high = is_near_limit(process->group) && last->own > last->others / 4;
	uint64_t change = MAX(last->own, written->own) - MIN(last->own, written->own);

	if (is_high != (written->state == TRACE_PRESSURE_HIGH) ||
	    (is_high && change > last->limit / 64))
		write_pressure(recording, pid, process,
			       is_high ? TRACE_PRESSURE_HIGH : TRACE_PRESSURE_EASED, 0);
}

static void refresh_process(struct recording *recording, pid_t pid,
			    struct process_pressure *process)
{
	AUTO_FREE char *status = proc_read(pid, "status", NULL);
	uint64_t pending = proc_field(status, "SigPnd", 16) | proc_field(status, "ShdPnd", 16);
	bool is_doomed = pending & 1 << (SIGKILL - 1);

	if (process->group && is_doomed && !process->is_victim)
		process->is_victim = claims_kill(&recording->pressures, process->group);
	if (!status || is_doomed || !strstr(status, "\nRssAnon:"))
		return;
	find_group(&recording->pressures, pid, process);
	if (!process->group || process->group->unclaimed)
		return;
	process->last = process->group->reading;
	process->last.own = MIN(proc_field(status, "RssAnon", 10) << 10, process->last.others);
	process->last.others -= process->last.own;
	tell_of_pressure(recording, pid, process);
}

void pressure_refresh(struct recording *recording, uint64_t now_ns)
{
	struct pressures *pressures = &recording->pressures;

	if (!pressures->machine ||
	    now_ns - MAX(pressures->refreshed_ns, recording->start_ns) <
		    MAX(REFRESH_INTERVAL_NS, pressures->refresh_cost_ns * REFRESH_SHARE))
		return;

	uint64_t cpu_before_ns = thread_cpu_ns();
	bool is_urgent = false;

	read_machine(pressures->machine);
	count_kills(pressures->machine, now_ns);
	vec_for_each (group, &pressures->groups) {
		read_group(*group, pressures->machine);
		count_kills(*group, now_ns);
	}
	process_for_each (process, recording, PART_PRESSURE)
		refresh_process(recording, process->pid, process->parts[PART_PRESSURE]);
	pressures->refreshed_ns = now_ns;
	pressures->refresh_cost_ns = thread_cpu_ns() - cpu_before_ns;
	vec_for_each (group, &pressures->groups)
		is_urgent |= is_near_limit(*group);
	pressures->refresh_cost_ns /= is_urgent ? URGENCY : 1;
}

void pressure_judge_end(struct recording *recording, pid_t pid, int wait_status, uint64_t time_ns)
{
	struct process_pressure *process = process_part(recording, pid, PART_PRESSURE);

	if (!process || !process->group ||
	    (wait_status != WAIT_STATUS_UNKNOWN &&
	     !(WIFSIGNALED(wait_status) && WTERMSIG(wait_status) == SIGKILL)))
		return;
	if (!process->is_victim) {
		count_kills(recording->pressures.machine, monotonic_ns());
		count_kills(process->group, monotonic_ns());
		if (!claims_kill(&recording->pressures, process->group))
			return;
	}
	// It may have died before its first reading.
	if (!process->last.limit)
		process->last = (struct trace_pressure){
			.limit = process->group->reading.limit,
			.is_of_machine = process->group->reading.is_of_machine};
	write_pressure(recording, pid, process, TRACE_PRESSURE_KILLED, time_ns);

	AUTO_FREE char *advice =
		xasprintf("; `memtrack report %s` shows what held it", recording->options->output);

	log_warning("%s (pid %d) was killed for memory: %s %.1f MiB%s",
		    *process->name ? process->name : "a process", pid,
		    process->last.is_of_machine ? "the machine has" : "its cgroup's limit is",
		    (double)process->last.limit / (1 << 20),
		    recording_is_nameless(recording) ? "" : advice);
}

void pressure_free(struct recording *recording)
{
	process_for_each (process, recording, PART_PRESSURE)
		pressure_forget(recording, process->pid);
	vec_free(&recording->pressures.groups);
	free(recording->pressures.machine);
}
