#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "preload/collector.h"

struct process *process_find(const struct collector *collector, pid_t pid)
{
	return pid > 0 ? map_pointer(&collector->processes, (uint64_t)pid) : NULL;
}

static void report(struct collector *collector, const struct process *process,
		   struct trace_event event)
{
	event.pid = event.tid = (uint32_t)process->pid;
	recording_event(collector->recording, NULL, &event);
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
	lifecycle_unseen(
		collector->recording, process->pid, arguments,
		"the preload engine cannot reach a static, setuid or 32-bit program, or one "
		"in another root or network namespace; record it with sudo and --engine bpf");
}

struct process *process_add(struct collector *collector, pid_t pid, pid_t parent,
			    bool shares_memory, uint64_t time_ns)
{
	struct process *process = xmalloc(sizeof(*process));

	*process = (struct process){.pid = pid,
				    .pidfd = (int)syscall(SYS_pidfd_open, pid, 0),
				    .status = -1,
				    .kernel_status = -1};
	map_slot(&collector->processes, (uint64_t)pid)->pointer = process;
	if (process->pidfd < 0 || epoll_ctl(collector->events, EPOLL_CTL_ADD, process->pidfd,
					    &(struct epoll_event){EPOLLIN, {.u64 = (uint64_t)pid}}))
		collector->has_ended_processes = process->has_ended = true;
	if (parent)
		lifecycle_forked(collector->recording, pid, parent, shares_memory, time_ns);
	return process;
}

void process_report_unseen(struct collector *collector, const struct process *process,
			   const char *reason)
{
	AUTO_FREE char *name = proc_read(process->pid, "cmdline", NULL);

	lifecycle_unseen(collector->recording, process->pid, name ?: "?", reason);
}

void process_expect_hello(struct process *process, const char *arguments, size_t size)
{
	free(process->pending_arguments);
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

void process_remove(struct collector *collector, struct process *process)
{
	if (process->has_ended)
		give_up_on_hello(collector, process);
	memory_leave(collector, process);
	report(collector, process,
	       (struct trace_event){TRACE_USAGE, .time_ns = process->exit_ns,
				    .usage.peak_rss_bytes = process->peak_rss_bytes});
	if (process->has_ended)
		lifecycle_exited(collector->recording, process->pid,
				 process->status >= 0 ? process->status : process->kernel_status,
				 process->exit_ns);
	map_slot(&collector->deaths, (uint64_t)process->pid)->value = monotonic_ns();
	map_remove(&collector->processes, (uint64_t)process->pid);
	cleanup_close(&process->pidfd);
	free(process->pending_arguments);
	free(process);
}

void process_sample(struct collector *collector, struct process *process)
{
	uint64_t peak = proc_status_field(process->pid, "VmHWM") << 10;

	process->peak_rss_bytes = MAX(process->peak_rss_bytes, peak);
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
