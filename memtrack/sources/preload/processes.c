#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "sources/preload/collector.h"
#include "sources/preload/program.h"

// A program that has not loaded the library this long after its exec is not going to.
#define HELLO_PATIENCE_NS NS_PER_SECOND

enum {
	MAX_ANCESTORS = 4096
};

struct process *process_find(const struct collector *collector, pid_t pid)
{
	return pid > 0 ? map_pointer(&collector->processes, (uint64_t)pid) : NULL;
}

static bool exists(pid_t pid)
{
	return !kill(pid, 0) || errno != ESRCH;
}

// Orphans of a command are memtrack's children, and count as the command's.
pid_t process_find_ancestor(const struct collector *collector, pid_t pid)
{
	for (int depth = 0; pid > 0 && depth < MAX_ANCESTORS; depth++) {
		pid = (pid_t)proc_status_field(pid, "PPid");
		if (process_find(collector, pid))
			return pid;
		if (pid == getpid())
			return lifecycle_command(collector->recording);
	}
	return 0;
}

// The first of the line's ids.
static uid_t real_user(pid_t pid)
{
	AUTO_FREE char *status = proc_read(pid, "status", NULL);
	const char *line = status ? strstr(status, "\nUid:") : NULL;

	return line ? (uid_t)strtoul(line + strlen("\nUid:"), NULL, 10) : (uid_t)-1;
}

// Nothing can be read of one that has gone. The orphans of a process that memtrack attached to are
// not memtrack's, so those need only have their parent's user.
bool process_may_be_child(const struct collector *collector, pid_t pid,
			  const struct process *parent)
{
	return process_find_ancestor(collector, pid) ||
	       (parent && (!exists(pid) || (!lifecycle_command(collector->recording) &&
					    real_user(pid) == parent->uid)));
}

static void report(struct collector *collector, const struct process *process,
		   struct trace_event event)
{
	event.pid = event.tid = (uint32_t)process->pid;
	recording_event(collector->recording, NULL, &event);
}

static const char *obstacle_reason(enum exec_obstacle obstacle)
{
	if (obstacle == EXEC_FOREIGN)
		return "it is a 32-bit program, which neither engine records; build it for 64 bits";
	if (obstacle == EXEC_NO_LIBRARY)
		return "it cannot read memtrack's library, as in another root or as another user; "
		       "record it with sudo and --engine bpf";
	return "the preload engine cannot reach a static or setuid program, one in another network "
	       "namespace, or one under a tight ulimit -n or -v; record it with sudo and --engine "
	       "bpf";
}

static int status_of(const struct process *process)
{
	return process->status != WAIT_STATUS_UNKNOWN ? process->status : process->kernel_status;
}

// A program that has started others, or ended, is not going to say hello.
static void give_up_on_hello(struct collector *collector, struct process *process)
{
	AUTO_FREE char *arguments = TAKE_PTR(process->pending_arguments);

	if (!arguments)
		return;
	memory_leave(collector, process);
	report(collector, process,
	       (struct trace_event){TRACE_EXEC, .argv = {arguments, process->pending_size}});
	// One that a signal killed before it had loaded the library has run none of its own code.
	if (process->has_ended && status_of(process) != WAIT_STATUS_UNKNOWN &&
	    WIFSIGNALED(status_of(process)) && !process->obstacle &&
	    monotonic_ns() - process->pending_since_ns < HELLO_PATIENCE_NS &&
	    program_kind_of(arguments) == PROGRAM_DYNAMIC)
		return;
	lifecycle_unseen(collector->recording, process->pid, arguments,
			 obstacle_reason(process->obstacle));
}

// A pidfd tells of its end at once. Descriptors are also needed for answering hellos and reading
// /proc, so the last few are never spent on this.
static void watch_for_end(struct collector *collector, struct process *process)
{
	AUTO_CLOSE int pidfd = (int)syscall(SYS_pidfd_open, process->pid, 0);

	if (pidfd < 0 && errno == ESRCH)
		collector->has_ended_processes = process->has_ended = true;
	else if (pidfd >= 0 && pidfd <= collector->highest_spare_fd &&
		 !epoll_ctl(collector->events, EPOLL_CTL_ADD, pidfd,
			    &(struct epoll_event){EPOLLIN, {.u64 = (uint64_t)process->pid}}))
		process->pidfd = TAKE_FD(pidfd);
}

struct process *process_add(struct collector *collector, pid_t pid, pid_t parent,
			    bool shares_memory, uint64_t time_ns)
{
	struct process *process = xmalloc(sizeof(*process));

	*process = (struct process){
		.pid = pid,
		.pidfd = -1,
		.uid = lifecycle_command(collector->recording) ? (uid_t)-1 : real_user(pid),
		.status = WAIT_STATUS_UNKNOWN,
		.kernel_status = WAIT_STATUS_UNKNOWN,
	};
	map_slot(&collector->processes, (uint64_t)pid)->pointer = process;
	watch_for_end(collector, process);
	if (parent)
		lifecycle_forked(collector->recording, pid, parent, shares_memory, time_ns);
	return process;
}

void process_report_unseen(struct collector *collector, struct process *process, const char *reason)
{
	AUTO_FREE char *name = proc_read(process->pid, "cmdline", NULL);

	process->owes_hello = false;
	lifecycle_unseen(collector->recording, process->pid, name && *name ? name : "a process",
			 reason);
}

void process_report_partly_seen(struct collector *collector, const struct process *process,
				const char *reason)
{
	AUTO_FREE char *name = proc_read(process->pid, "cmdline", NULL);

	lifecycle_partly_seen(collector->recording, process->pid,
			      name && *name ? name : "a process", reason);
}

void process_expect_hello(struct process *process, const char *arguments, size_t size,
			  enum exec_obstacle obstacle)
{
	free(process->pending_arguments);
	process->obstacle = obstacle;
	process->pending_since_ns = monotonic_ns();
	process->pending_arguments = memcpy(xcalloc(1, size + 1), arguments, size);
	process->pending_size = size + (size && process->pending_arguments[size - 1]);
}

void process_executed(struct collector *collector, struct process *process)
{
	free(TAKE_PTR(process->pending_arguments));
	memory_leave(collector, process);
	recording_exec(collector->recording, process->pid, process->pid);
}

void process_started_another(struct collector *collector, struct process *process)
{
	// One with memory may be in the middle of an exec that will yet say hello.
	if (!process->memory)
		give_up_on_hello(collector, process);
}

// From Linux 6.15, a pidfd keeps the status of a process that has been reaped.
static int status_from_pidfd(int pidfd)
{
	enum {
		INFO_EXIT = 1 << 3
	};
	struct {
		uint64_t mask, cgroup;
		uint32_t ids[11];
		int32_t wait_status;
	} info = {.mask = INFO_EXIT};

	if (ioctl(pidfd, _IOWR(0xff, 11, info), &info) || !(info.mask & INFO_EXIT))
		return -1;
	return info.wait_status;
}

void process_note_end(struct collector *collector, struct process *process)
{
	enum {
		EXIT_CODE_FIELD = 52
	};
	uint64_t wait_status;

	collector->has_ended_processes = process->has_ended = true;
	if (proc_stat_field(process->pid, EXIT_CODE_FIELD, &wait_status))
		process->kernel_status = (int)wait_status;
	else
		process->kernel_status = status_from_pidfd(process->pidfd);
}

// A long-running static program is named while it runs, and not only when it ends.
static bool is_past_hello(const struct collector *collector, const struct process *process)
{
	if (!process->pending_arguments)
		return false;

	AUTO_FREE char *maps = proc_read(process->pid, "maps", NULL);

	return monotonic_ns() - process->pending_since_ns > HELLO_PATIENCE_NS &&
	       !(maps &&
		 (strstr(maps, collector->library_path) || strstr(maps, "/memfd:memtrack")));
}

// One that a signal killed that early has run none of its own code.
static void report_missing_hello(struct collector *collector, struct process *process)
{
	const char *reason = greeter_take_excuse(collector, process->pid);

	if (reason || (process->has_ended && !WIFSIGNALED(status_of(process))))
		process_report_unseen(
			collector, process,
			reason
				?: "it was forked, but never reached memtrack: it made a raw clone "
				   "call, or ran under a tight ulimit -n or -v; record it with "
				   "sudo and --engine bpf");
}

void process_remove(struct collector *collector, struct process *process)
{
	if (process->has_ended || is_past_hello(collector, process))
		give_up_on_hello(collector, process);
	if (process->owes_hello)
		report_missing_hello(collector, process);
	memory_leave(collector, process);
	report(collector, process,
	       (struct trace_event){TRACE_USAGE, .time_ns = process->exit_ns,
				    .usage.peak_rss_bytes =
					    footprint_peak(collector->recording, process->pid)});
	if (process->has_ended)
		lifecycle_exited(collector->recording, process->pid, status_of(process),
				 process->exit_ns);
	map_slot(&collector->deaths, (uint64_t)process->pid)->value = monotonic_ns();
	map_remove(&collector->processes, (uint64_t)process->pid);
	cleanup_close(&process->pidfd);
	free(process->pending_arguments);
	free(process);
}

void process_inspect(struct collector *collector, struct process *process)
{
	if (!process->has_ended && process->pidfd < 0 && proc_process_has_ended(process->pid))
		process_note_end(collector, process);
	if (process->has_ended)
		return;
	if (is_past_hello(collector, process))
		give_up_on_hello(collector, process);
	if (!process->memory || process->memory->pid == process->pid)
		recording_rss(collector->recording, process->pid, process->pid);
}

static pid_t find_child(pid_t pid, pid_t tid, pid_t own_id)
{
	AUTO_FREE char *file = xasprintf("task/%d/children", tid);
	AUTO_FREE char *children = proc_read(pid, file, NULL);
	char *rest = children;

	for (pid_t child; rest && (child = (pid_t)strtol(rest, &rest, 10));)
		if (proc_status_field(child, "NSpid") == (uint64_t)own_id)
			return child;
	return 0;
}

pid_t process_translate_id(pid_t pid, pid_t own_id, bool is_child)
{
	tid_list tids = {0};
	pid_t found = 0;

	proc_threads(pid, &tids);
	for (size_t i = tids.count; i-- && !found;)
		if (is_child)
			found = find_child(pid, tids.items[i], own_id);
		else if (proc_status_field(tids.items[i], "NSpid") == (uint64_t)own_id)
			found = tids.items[i];
	vec_free(&tids);
	return found;
}
