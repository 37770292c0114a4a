// A uprobe link covers one process, so each new one must wait until it has its own. ptrace gives
// that pause, and lets memtrack hold a thread without its parent seeing a stop.
#include <errno.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "bpf/tracee.h"
#include "bpf/tracker.h"
#include "util/log.h"

#define SHORTEST_POLL_NS (NS_PER_MS / 50)
#define BUSY_POLL_NS NS_PER_MS
#define IDLE_POLL_NS (16 * NS_PER_MS)
#define ORPHAN_WAIT_NS (5 * NS_PER_SECOND)
#define RELEASE_WAIT_NS (10 * NS_PER_SECOND)

// clone pops its function and argument from above the stack pointer that the child starts with.
enum {
	THREAD_STACK_SLACK = 16,
	MAX_STOPS_IN_A_ROW = 256
};

static void handle_stop(struct tracker *tracker, struct thread *thread, int status,
			const struct rusage *usage);

static void resume(struct tracker *tracker, struct thread *thread, int signal)
{
	// A pending hold must be taken first, or it would stop the thread for good.
	if (!thread->process->is_being_released || tracee_has_pending_hold(thread->tid))
		ptrace(PTRACE_CONT, thread->tid, NULL, (long)signal);
	else if (!ptrace(PTRACE_DETACH, thread->tid, NULL, (long)signal))
		tree_remove_thread(tracker, thread, 0, NULL);
}

static struct thread *add_child(struct tracker *tracker, struct process *parent, pid_t tid,
				bool shares_memory)
{
	bool is_thread = parent && !syscall(SYS_tgkill, parent->pid, tid, 0);
	struct process *process = is_thread ? parent : tree_add_process(tracker, tid);
	struct thread *child = tree_add_thread(tracker, process, tid);

	child->is_newborn = true;
	if (!is_thread && parent && parent->memory)
		tree_forked(tracker, process, parent, shares_memory);
	else if (!is_thread)
		process->is_being_released = true;
	return child;
}

static void handle_birth(struct tracker *tracker, struct thread *thread)
{
	pid_t tid = tracee_event_pid(thread->tid);
	struct tracee_state state = tracee_state(thread->tid);
	siginfo_t info;

	// A child that was killed at birth may have been reaped already.
	if (!tid || map_find(&tracker->threads, (uint64_t)tid) ||
	    waitid(P_PID, (id_t)tid, &info, WEXITED | WSTOPPED | WNOHANG | WNOWAIT | __WALL)) {
		resume(tracker, thread, 0);
		return;
	}

	struct thread *child = add_child(tracker, thread->process, tid,
					 tracee_child_shares_memory(thread->tid, &state));

	child->creator_sp = state.sp;
	child->stack_top = thread->stack_top;
	child->interruptions = thread->interruptions;
	resume(tracker, thread, 0);
	vec_for_each (orphan, &tracker->orphans)
		if (orphan->tid == tid) {
			int status = orphan->status;

			vec_swap_remove(&tracker->orphans, orphan);
			handle_stop(tracker, child, status, &(struct rusage){0});
			break;
		}
}

static void handle_first_stop(struct tracker *tracker, struct thread *thread)
{
	uint64_t sp = tracee_state(thread->tid).sp;

	thread->is_newborn = false;
	if (sp != thread->creator_sp)
		thread->stack_top = MIN(sp + THREAD_STACK_SLACK, roundup(sp, 4096));
	tree_record_thread(tracker, thread);
}

static void handle_exec(struct tracker *tracker, struct thread *thread, const struct rusage *usage)
{
	struct recording *recording = tracker->recording;
	struct process *process = thread->process;
	pid_t former_tid = tracee_event_pid(thread->tid);
	struct thread *former =
		former_tid ? map_pointer(&tracker->threads, (uint64_t)former_tid) : NULL;

	// A thread that execs takes over the first thread's id; the others are dead.
	if (former && former != thread) {
		tree_remove_thread(tracker, former, 0, NULL);
		process->anchor = 0;
	}
	if (!recording_has_begun(recording)) {
		lifecycle_confirm_start(recording);
		recording_begin(recording, (struct trace_info){"bpf", .flags = TRACE_HAS_HEAP});
	}
	thread->interruptions = (struct interruptions){0};
	thread->stack_top = tracee_state(thread->tid).sp + MAIN_STACK_SLACK;
	if (!process->is_being_released)
		tree_executed(tracker, thread, usage);
}

static void handle_signal(struct tracker *tracker, struct thread *thread, int signal)
{
	siginfo_t info = {0};

	ptrace(PTRACE_GETSIGINFO, thread->tid, NULL, &info);
	if (thread->process->threads.count > 1)
		interruption_await_sibling(thread->tid);
	if (signal_is_hold(&info)) {
		thread->is_parked = thread->awaited_process != 0;
		tracker->parked_threads += thread->is_parked;
		if (!thread->is_parked)
			resume(tracker, thread, 0);
		return;
	}
	if (info.si_code == SI_USER)
		lifecycle_note_signal(tracker->recording, thread->process->pid, signal,
				      info.si_pid);
	interruption_undo(&thread->interruptions, &tracker->programs.tables, thread->tid, signal);
	resume(tracker, thread, signal);
}

// A stop for job control, or one that memtrack asked for.
static void handle_trap(struct tracker *tracker, struct thread *thread, int signal)
{
	bool stopped = signal != SIGTRAP;

	lifecycle_note_stop(tracker->recording, thread->process->pid, stopped);
	if (stopped && !thread->process->is_being_released) {
		ptrace(PTRACE_LISTEN, thread->tid, NULL, NULL);
		return;
	}
	if (!stopped && thread->process->is_being_released)
		interruption_undo(&thread->interruptions, &tracker->programs.tables, thread->tid,
				  0);
	resume(tracker, thread, 0);
}

static void handle_stop(struct tracker *tracker, struct thread *thread, int status,
			const struct rusage *usage)
{
	if (thread->is_newborn)
		handle_first_stop(tracker, thread);
	switch (status >> 16) {
	case 0:
		handle_signal(tracker, thread, WSTOPSIG(status));
		break;
	case PTRACE_EVENT_STOP:
		handle_trap(tracker, thread, WSTOPSIG(status));
		break;
	case PTRACE_EVENT_EXEC:
		handle_exec(tracker, thread, usage);
		resume(tracker, thread, 0);
		break;
	case PTRACE_EVENT_EXIT:
		tree_thread_exiting(tracker, thread, tracee_state(thread->tid).syscall == SYS_exit);
		resume(tracker, thread, 0);
		break;
	default:
		handle_birth(tracker, thread);
	}
}

static void handle_death(struct tracker *tracker, struct thread *thread, pid_t tid, int status,
			 const struct rusage *usage)
{
	struct recording *recording = tracker->recording;

	vec_for_each (orphan, &tracker->orphans)
		if (orphan->tid == tid)
			vec_swap_remove(&tracker->orphans, orphan);
	if (thread)
		tree_remove_thread(tracker, thread, status, usage);
	lifecycle_note_end(recording, tid, status);
	if (tid == lifecycle_command(recording) && !recording_has_begun(recording))
		lifecycle_confirm_start(recording);
}

// A signal's stop is only looked at, not collected: if memtrack dies before passing the signal on,
// the kernel then still delivers it.
static bool handle_next_change(struct tracker *tracker)
{
	siginfo_t info = {0};
	struct rusage usage = {0};

	if (waitid(P_ALL, 0, &info, WEXITED | WSTOPPED | WNOHANG | WNOWAIT | __WALL) ||
	    !info.si_pid)
		return false;
	// What the thread did before it stopped comes first, while its mappings are still as then.
	decode_ring(tracker);

	pid_t tid = info.si_pid;
	struct thread *thread = map_pointer(&tracker->threads, (uint64_t)tid);
	int status = W_STOPCODE(info.si_status);
	bool is_signal = thread && info.si_code == CLD_TRAPPED && info.si_status < _NSIG &&
			 info.si_status != SIGSTOP;

	if (!is_signal && wait4(tid, &status, WNOHANG | WUNTRACED | __WALL, &usage) != tid)
		return true;
	if (!WIFSTOPPED(status))
		handle_death(tracker, thread, tid, status, &usage);
	else if (thread)
		handle_stop(tracker, thread, status, &usage);
	else if (info.si_code == CLD_TRAPPED)
		vec_push(&tracker->orphans, {tid, status, monotonic_ns()});
	else
		lifecycle_note_stop(tracker->recording, tid, true);
	return true;
}

// A creator that is killed at the moment of the birth never tells of it.
static void adopt_orphans(struct tracker *tracker)
{
	for (size_t i = tracker->orphans.count; i--;) {
		struct orphan orphan = tracker->orphans.items[i];

		if (tracker->threads.count && monotonic_ns() - orphan.since_ns < ORPHAN_WAIT_NS)
			continue;
		vec_swap_remove(&tracker->orphans, &tracker->orphans.items[i]);

		uint64_t pid = proc_status_field(orphan.tid, "Tgid");
		struct process *parent = pid ? map_pointer(&tracker->processes, pid) : NULL;

		if (!parent)
			lifecycle_unseen(tracker->recording, orphan.tid, "?",
					 "its parent was killed while starting it");
		handle_stop(tracker, add_child(tracker, parent, orphan.tid, false), orphan.status,
			    &(struct rusage){0});
	}
}

static void resume_parked_threads(struct tracker *tracker)
{
	VEC(struct thread *) ready = {0};

	map_for_each (slot, &tracker->threads) {
		struct thread *thread = slot->pointer;

		if (thread->is_parked &&
		    !map_find(&tracker->processes, (uint64_t)thread->awaited_process))
			vec_push(&ready, thread);
	}
	vec_for_each (thread, &ready) {
		(*thread)->is_parked = false;
		(*thread)->awaited_process = 0;
		tracker->parked_threads--;
		resume(tracker, *thread, 0);
	}
	vec_free(&ready);
}

// An ended first thread stays a zombie, and never stops again to be let go.
static bool has_threads_to_release(const struct tracker *tracker)
{
	map_for_each (slot, &tracker->threads)
		if (!((struct thread *)slot->pointer)->is_exiting)
			return true;
	return false;
}

static bool is_finished(const struct tracker *tracker, uint64_t released_ns)
{
	bool has_threads = released_ns ? has_threads_to_release(tracker) &&
						 monotonic_ns() - released_ns <= RELEASE_WAIT_NS
				       : tracker->threads.count || tracker->orphans.count;

	return lifecycle_tree_has_ended(tracker->recording, has_threads);
}

// Producers never wake the recorder, which would cost them more than their records do. It sleeps
// for as long as lets the ring fill a little, well short of holding anyone.
static uint64_t next_timeout(uint64_t timeout_ns, size_t bytes_read)
{
	if (bytes_read > RING_WATERMARK / 4)
		return timeout_ns > SHORTEST_POLL_NS ? MIN(timeout_ns / 2, BUSY_POLL_NS) : 0;
	if (bytes_read > RING_WATERMARK / 16)
		return MIN(timeout_ns, BUSY_POLL_NS);
	return MIN(timeout_ns + timeout_ns / 2 + SHORTEST_POLL_NS,
		   bytes_read ? BUSY_POLL_NS : IDLE_POLL_NS);
}

void supervisor_run(struct tracker *tracker)
{
	uint64_t released_ns = 0, timeout_ns = BUSY_POLL_NS;

	while (!is_finished(tracker, released_ns)) {
		if (!recording_wait(tracker->recording, timeout_ns) && !released_ns) {
			decode_ring(tracker);
			map_for_each (slot, &tracker->processes)
				tree_release(tracker, slot->pointer, NULL);
			released_ns = monotonic_ns();
		}

		uint64_t position = *tracker->ring.consumer;
		int changes = 0;

		decode_ring(tracker);

		while (changes < MAX_STOPS_IN_A_ROW && handle_next_change(tracker))
			changes++;
		adopt_orphans(tracker);
		if (tracker->parked_threads)
			resume_parked_threads(tracker);
		timeout_ns = changes == MAX_STOPS_IN_A_ROW
				     ? 0
				     : next_timeout(timeout_ns, *tracker->ring.consumer - position);
	}
}

// A thread that appears meanwhile is either traced from birth, or found in the next round.
static int seize_threads(struct tracker *tracker, struct process *process)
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

static void report_refusal(pid_t pid, int error)
{
	uint64_t tracer = proc_status_field(pid, "TracerPid");

	if (error == -ESRCH)
		log_error("there is no process %d; check the id with ps", pid);
	else if (tracer)
		log_error("process %d is already traced by process %lu; a process can have one "
			  "tracer, "
			  "so end that one first",
			  pid, tracer);
	else
		log_error("cannot trace process %d: %s; run memtrack with sudo, and in a container "
			  "allow "
			  "SYS_PTRACE",
			  pid, strerror(-error));
}

bool supervisor_start(struct tracker *tracker)
{
	struct recording *recording = tracker->recording;
	bool launches = recording_options(recording)->command != NULL;
	pid_t pid = launches ? lifecycle_command(recording) : recording_options(recording)->pid;

	pid = (pid_t)proc_status_field(pid, "Tgid") ?: pid;

	struct process *process = tree_add_process(tracker, pid);
	int error = seize_threads(tracker, process);

	if (error) {
		report_refusal(pid, error);
		map_remove(&tracker->processes, (uint64_t)pid);
		free(process);
		return false;
	}
	if (launches) {
		lifecycle_start_command(recording);
		return true;
	}

	struct thread *first = map_pointer(&tracker->threads, (uint64_t)pid);

	if (!first)
		process->anchor = process->threads.items[0]->tid;
	else
		first->stack_top = proc_main_stack_top(pid);
	recording_begin(recording, (struct trace_info){"bpf", .flags = TRACE_HAS_HEAP});
	tree_attached(tracker, process);
	log_note("attached to process %d; Ctrl-C ends the recording and leaves it running", pid);
	return true;
}
