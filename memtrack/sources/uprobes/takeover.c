// Takes a process over from the library, so that each call is reported by exactly one of the two.
// The hooks give way to probes at a moment when every thread is stopped outside the allocator.
#include <sys/ptrace.h>
#include <sys/syscall.h>

#include "sources/uprobes/tracker.h"

// A thread that is in a call for this long is blocked there, perhaps by one that is stopped.
#define PATIENCE_NS NS_PER_SECOND

enum {
	PAUSE_US = 50
};

struct takeover {
	struct tracker *tracker;
	struct space *space; // after vfork, more than one process runs in it
	pid_t waiting_tid;
};

static bool is_concerned(const struct takeover *takeover, const struct traced_process *process)
{
	return process_find(takeover->tracker->recording, process->pid)->space == takeover->space;
}

// It cannot be stopped until its child, which waits for the takeover, has started a program.
static bool waits_for_vfork(const struct takeover *takeover, const struct thread *thread)
{
	AUTO_FREE char *text = proc_read(thread->tid, "syscall", NULL);
	AUTO_FREE char *status = proc_read(thread->tid, "status", NULL);

	return takeover->waiting_tid && text && status && proc_state(status) == 'D' &&
	       tracee_call_makes_child(strtoull(text, NULL, 10));
}

// Stops the thread, or lets it run on if it has stopped in a call. Returns whether it is in place.
static bool steer(const struct takeover *takeover, struct thread *thread, bool may_run_on)
{
	struct tracker *tracker = takeover->tracker;
	struct traced_process *process = thread->process;

	if (thread->is_exiting || thread->is_loose)
		return true;
	if (!thread->is_gathered) {
		ptrace(PTRACE_INTERRUPT, thread->tid, NULL, NULL);
		return waits_for_vfork(takeover, thread);
	}
	if (thread->is_outside_calls || thread->tid == takeover->waiting_tid ||
	    !ASK(tracker->sources->library, is_in_call, process->pid, thread->tid))
		return thread->is_outside_calls = true;
	if (may_run_on) {
		thread->is_gathered = process->is_interrupted = false;
		supervisor_resume(tracker, thread, 0);
		process->is_interrupted = true;
	}
	return false;
}

// Returns how many threads are not in place.
static size_t steer_all(const struct takeover *takeover, bool may_run_on)
{
	size_t astray = 0;

	traced_for_each (process, takeover->tracker)
		if (is_concerned(takeover, process))
			vec_for_each (thread, &process->threads)
				astray += !steer(takeover, *thread, may_run_on);
	return astray;
}

static void gather(const struct takeover *takeover)
{
	const uint64_t start_ns = monotonic_ns();
	size_t astray;

	for (uint64_t waited_ns = 0;
	     (astray = steer_all(takeover, waited_ns < PATIENCE_NS)) && waited_ns < 2 * PATIENCE_NS;
	     waited_ns = monotonic_ns() - start_ns) {
		usleep(PAUSE_US);
		supervisor_handle_changes(takeover->tracker);
	}
	decode_ring(takeover->tracker);
	lifecycle_lost(takeover->tracker->recording, astray,
		       "a thread stayed inside the allocator while its process was given probes; "
		       "use --engine bpf");
}

static bool seize_all(const struct takeover *takeover)
{
	struct tracker *tracker = takeover->tracker;
	bool is_whole = true;

	process_for_each (row, tracker->recording, PART_PRELOAD) {
		if (row->space != takeover->space)
			continue;

		struct traced_process *process = attaching_seize(tracker, row->pid, 0, NULL);

		is_whole &= process != NULL;
		if (process)
			process->is_interrupted = true;
	}
	return is_whole;
}

bool takeover_run(void *context, pid_t pid, pid_t tid)
{
	struct tracker *tracker = context;
	struct takeover takeover = {tracker, process_find(tracker->recording, pid)->space, tid};
	struct probed_memory *memory = NULL;

	if (!tracker_may_probe(tracker))
		return false;
	space_share(takeover.space);

	bool is_possible = seize_all(&takeover);

	// Loading may take longer than the thread would wait.
	if (is_possible && tid)
		ptrace(PTRACE_INTERRUPT, tid, NULL, NULL);
	is_possible = is_possible && tracker_load(tracker) &&
		      !probing_has_leak_sanitizer(tracker, takeover.space);
	if (is_possible) {
		ASK(tracker->sources->library, yield, pid);
		gather(&takeover);
		ASK(tracker->sources->library, remove_hooks, pid);
	}
	traced_for_each (process, tracker) {
		if (!is_concerned(&takeover, process))
			continue;
		process->is_interrupted = false;
		vec_for_each (thread, &process->threads)
			(*thread)->is_outside_calls = false;
		if (is_possible)
			memory = tree_taken_over(tracker, process, memory);
		else if (!process->memory)
			tree_stop_tracing(process);
		supervisor_disperse(tracker, process);
	}
	recording_release_space(tracker->recording, takeover.space);
	return is_possible;
}
