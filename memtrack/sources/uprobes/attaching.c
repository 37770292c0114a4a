#include <errno.h>
#include <string.h>

#include "record/targets.h"
#include "sources/uprobes/tracker.h"
#include "util/log.h"

// A thread that appears meanwhile is either traced from birth, or found in the next round.
static int seize_threads(struct tracker *tracker, struct traced_process *process)
{
	tid_list tids = {0};
	int error = -ESRCH;

	for (size_t known = SIZE_MAX; known != process->threads.count;) {
		known = process->threads.count;
		proc_threads(process->pid, &tids);
		vec_for_each (tid, &tids)
			if (!map_find(&tracker->threads, (uint64_t)*tid) &&
			    !(error = tracee_seize(*tid)))
				tree_add_thread(tracker, process, *tid);
	}
	vec_free(&tids);
	return process->threads.count ? 0 : error;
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

static enum target_result seize_process(void *engine, pid_t pid, bool is_optional)
{
	struct tracker *tracker = engine;
	struct traced_process *process = tree_add_process(tracker, pid);
	int error = seize_threads(tracker, process);

	if (!error)
		return TARGET_ATTACHED;
	process_set_part(tracker->recording, pid, PART_UPROBES, NULL);
	free(process);
	if (tracer_of(pid) == getpid() || (is_optional && error == -ESRCH))
		return TARGET_SKIPPED;

	AUTO_FREE char *reason = explain_refusal(pid, error);

	if (is_optional)
		vec_push(&tracker->refused, {pid, TAKE_PTR(reason)});
	else
		log_error("%s", reason);
	return TARGET_FAILED;
}

static void record_process(struct tracker *tracker, pid_t pid)
{
	struct traced_process *process = tree_find(tracker, pid);
	struct thread *first = map_pointer(&tracker->threads, (uint64_t)pid);

	if (first)
		first->stack_top = proc_main_stack_top(pid);
	else
		process->anchor = process->threads.items[0]->tid;
	tree_attached(tracker, process);
}

static bool attach(struct tracker *tracker)
{
	struct recording *recording = tracker->recording;
	const struct record_options *options = recording_options(recording);
	tid_list attached = {0};
	bool seized = targets_attach(options, seize_process, tracker, &attached);

	if (seized) {
		lifecycle_forbid_suspending(recording);
		recording_begin(recording, (struct trace_info){"bpf", .flags = TRACE_HAS_HEAP});
		vec_for_each (pid, &attached)
			record_process(tracker, *pid);
	}
	vec_for_each (refusal, &tracker->refused) {
		process_found_running(recording, refusal->pid, refusal->pid);
		lifecycle_unseen(recording, refusal->pid, "a child", refusal->reason);
		process_let_go(recording, refusal->pid);
		free(refusal->reason);
	}
	if (seized)
		targets_announce(options, &attached);
	vec_free(&tracker->refused);
	vec_free(&attached);
	return seized;
}

bool attaching_start(struct tracker *tracker)
{
	pid_t command = lifecycle_command(tracker->recording);

	if (!command)
		return attach(tracker);
	if (seize_process(tracker, command, false) != TARGET_ATTACHED)
		return false;
	lifecycle_start_command(tracker->recording);
	return true;
}
