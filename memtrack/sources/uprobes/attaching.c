#include <errno.h>
#include <string.h>

#include "record/targets.h"
#include "sources/uprobes/tracker.h"
#include "util/log.h"

// A thread that appears meanwhile is either traced from birth, or found in the next round.
static int seize_threads(struct tracker *tracker, struct traced_process *process, pid_t only_tid)
{
	tid_list tids = {0};
	int error = -ESRCH;

	for (size_t known = SIZE_MAX; known != process->threads.count;) {
		known = process->threads.count;
		if (only_tid)
			vec_push(&tids, only_tid);
		else
			proc_threads(process->pid, &tids);
		vec_for_each (tid, &tids)
			if (!map_find(&tracker->threads, (uint64_t)*tid) &&
			    !(error = tracee_seize(*tid)))
				tree_add_thread(tracker, process, *tid);
	}
	vec_free(&tids);
	return process->threads.count ? 0 : error;
}

struct traced_process *attaching_seize(struct tracker *tracker, pid_t pid, pid_t tid, int *error)
{
	struct traced_process *process = tree_find(tracker, pid) ?: tree_add_process(tracker, pid);
	int result = seize_threads(tracker, process, tid);

	if (error)
		*error = result;
	if (!result) {
		process->is_being_released = false;
		return process;
	}
	process_set_part(tracker->recording, pid, PART_UPROBES, NULL);
	free(process);
	return NULL;
}

static pid_t tracer_of(pid_t pid)
{
	pid_t thread = (pid_t)proc_status_field(pid, "TracerPid");

	return thread ? (pid_t)proc_status_field(thread, "Tgid") : 0;
}

static char *explain_refusal(pid_t pid, int error)
{
	if (error == -ESRCH)
		return xasprintf("there is no process %d; check the id with ps", pid);
	if (tracer_of(pid))
		return xasprintf(
			"process %d is already traced by process %d; a process can have one "
			"tracer, so end that one first",
			pid, tracer_of(pid));
	return xasprintf("cannot trace process %d: %s; run memtrack with sudo, and in a container "
			 "allow SYS_PTRACE",
			 pid, strerror(-error));
}

enum target_result attaching_attach(void *context, pid_t pid, bool is_optional)
{
	struct tracker *tracker = context;
	int error = 0;

	if (tree_find(tracker, pid))
		return TARGET_SKIPPED;
	if (!tracker_load(tracker))
		return TARGET_FAILED;
	if (attaching_seize(tracker, pid, 0, &error)) {
		vec_push(&tracker->seized, pid);
		return TARGET_ATTACHED;
	}
	if (tracer_of(pid) == getpid() || (is_optional && error == -ESRCH))
		return TARGET_SKIPPED;

	AUTO_FREE char *reason = explain_refusal(pid, error);

	if (is_optional)
		vec_push(&tracker->refused, {pid, TAKE_PTR(reason)});
	else
		log_error("%s", reason);
	return TARGET_FAILED;
}

void attaching_begin(void *context)
{
	struct tracker *tracker = context;
	struct recording *recording = tracker->recording;

	if (!recording_has_begun(recording))
		recording_begin(recording, (struct trace_info){SOURCE_PROBES, TRACE_HAS_HEAP});
	vec_for_each (pid, &tracker->seized)
		tree_attached(tracker, tree_find(tracker, *pid));
	vec_for_each (refusal, &tracker->refused) {
		process_found_running(recording, refusal->pid, refusal->pid);
		lifecycle_unseen(recording, refusal->pid, "a child", refusal->reason);
		process_let_go(recording, refusal->pid);
	}
}

// Under an unprivileged tracer, the kernel would run the program without its privileges.
static bool may_trace(struct tracker *tracker, bool gains_privileges)
{
	return !gains_privileges || (!tracker->watches_exec && tracker_may_probe(tracker));
}

bool attaching_trace_command(void *context, bool is_optional, bool gains_privileges)
{
	struct tracker *tracker = context;
	pid_t command = lifecycle_command(tracker->recording);
	int error = 0;

	if (is_optional && !may_trace(tracker, gains_privileges))
		return false;
	if (!attaching_seize(tracker, command, 0, &error) && !is_optional) {
		AUTO_FREE char *reason = explain_refusal(command, error);

		log_error("%s", reason);
	}
	return !error;
}

void attaching_await_exec(void *context, pid_t pid, pid_t tid, bool gains_privileges)
{
	struct tracker *tracker = context;
	struct traced_process *process = tree_find(tracker, pid);

	if (may_trace(tracker, gains_privileges))
		attaching_seize(tracker, pid, tid, NULL);
	else if (process && tracker->watches_exec)
		tree_release(tracker, process, SETUID_REASON);
}

void attaching_cancel_exec(void *context, pid_t pid)
{
	struct traced_process *process = tree_find(context, pid);

	if (process && !process->memory)
		tree_stop_tracing(process);
}

void attaching_follow(void *context, pid_t pid)
{
	struct tracker *tracker = context;
	struct traced_process *process = tree_find(tracker, pid);
	int error = 0;

	if (process && process->memory)
		mappings_report_early(tracker, process);
	else if ((process = attaching_seize(tracker, pid, 0, &error)))
		tree_followed(tracker, process);
	if (process && process->memory &&
	    probing_has_leak_sanitizer(tracker, process->memory->space))
		tree_release(
			tracker, process,
			"its leak sanitizer cannot run under a tracer, so the events of --mmap "
			"and --rss are missing; build it without -fsanitize=address or leak");
	if (!process && error != -ESRCH)
		lifecycle_partly_seen(tracker->recording, pid, "a process", OTHER_TRACER_REASON);
}

void attaching_make_way(void *context, pid_t tid)
{
	enum {
		MOST_WAITS = 10000
	};
	struct tracker *tracker = context;
	const struct thread *thread =
		tid > 0 ? map_pointer(&tracker->threads, (uint64_t)tid) : NULL;

	if (!thread)
		return;

	pid_t pid = thread->process->pid;

	tree_make_way(tracker, thread->process);
	for (int i = 0; i < MOST_WAITS && tree_find(tracker, pid); i++) {
		usleep(100);
		supervisor_handle_changes(tracker);
	}
}
