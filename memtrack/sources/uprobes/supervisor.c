// A uprobe link covers one process, so each new one must wait until it has its own. ptrace gives
// that pause, and lets memtrack hold a thread without its parent seeing a stop.
//
// A probe on the loader's _dl_debug_state stops the process again whenever it loads or unloads a
// library, before the library's constructors run.
//
// The kernel wakes a traced thread even for a signal that it ignores. If that makes a system call
// fail with EINTR or return short, the supervisor makes the call again, or the part that remains. A
// BPF program on sched_switch records when the thread went to sleep, so that the call can end when
// its original timeout runs out. The rest of a transfer is made from a few instructions in the
// unused end of a code page. They add up the byte counts themselves, so the result is right even if
// memtrack has gone by then.
//
// Attaching stops no thread. To detach, the supervisor's thread simply ends, because PTRACE_DETACH
// would have to wake each tracee.
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "sources/uprobes/tracker.h"

#define SHORTEST_POLL_NS (NS_PER_MS / 50)
#define EAGER_SPELL_NS (NS_PER_MS / 2)
#define BUSY_POLL_NS NS_PER_MS
#define IDLE_POLL_NS (16 * NS_PER_MS)
#define ORPHAN_WAIT_NS (5 * NS_PER_SECOND)
#define SHORT_ORPHAN_WAIT_NS (100 * NS_PER_MS)
#define RELEASE_WAIT_NS (10 * NS_PER_SECOND)

// A round that reads this much, in records of this size on average, is followed by an eager one.
enum {
	EAGER_BYTES = 128 << 10,
	LARGE_RECORD_BYTES = 2 << 10
};

// clone pops its function and argument from above the stack pointer that the child starts with.
enum {
	THREAD_STACK_SLACK = 16,
	MAX_STOPS_IN_A_ROW = 256
};

static void handle_stop(struct tracker *tracker, struct thread *thread, int status,
			const struct rusage *usage);

static void watch_if_needed(struct tracker *tracker, const struct thread *thread)
{
	if (thread->is_parked || thread->is_gathered || thread->is_loose ||
	    thread->interruption.deadline_ns || thread->deliveries.deferred_until_ns)
		map_slot(&tracker->watched, (uint64_t)thread->tid);
}

void supervisor_resume(struct tracker *tracker, struct thread *thread, int signal)
{
	// At the start of a call that is being made again, an interrupt would cut the call short
	// even after a detach. So the thread goes on to the call's end, where that can be undone.
	thread->is_gathered |= thread->process->is_interrupted && !signal && !thread->is_exiting &&
			       thread->interruption.phase != INTERRUPTION_RUNNING;
	watch_if_needed(tracker, thread);
	if (thread->is_parked || thread->is_gathered)
		return;
	if (thread->is_loose)
		ptrace(PTRACE_DETACH, thread->tid, NULL, (long)signal);
	// A pending hold must be taken first, or it would stop the thread for good.
	else if (!thread->process->is_being_released ||
		 tracee_has_pending(thread->tid, false, deliveries_is_hold, NULL))
		interruption_resume(&thread->interruption, thread->tid, signal);
	else if (!ptrace(PTRACE_DETACH, thread->tid, NULL, (long)signal))
		tree_remove_thread(tracker, thread, 0, NULL);
}

void supervisor_disperse(struct tracker *tracker, struct traced_process *process)
{
	VEC(struct thread *) gathered = {0};

	process->gathering_since_ns = 0;
	process->lacks_threads = false;
	vec_for_each (thread, &process->threads)
		if (TAKE((*thread)->is_gathered, false))
			vec_push(&gathered, *thread);
	vec_for_each (thread, &gathered)
		supervisor_resume(tracker, *thread, 0);
	vec_free(&gathered);
}

struct stop supervisor_stop_of(struct tracker *tracker, struct thread *thread)
{
	struct stop stop = {.tid = thread->tid};
	struct stopped_call call;

	if (thread->state)
		stop.asleep_since_ns = TAKE(thread->state->woken_from_ns, 0);
	if (ARCH_NATIVE == ARCH_ARM64 && tracker->is_loaded &&
	    tables_find_stopped_call(&tracker->programs.tables, thread->tid, &call)) {
		stop.first_argument = call.first_argument;
		stop.first_argument_pc = call.pc;
	}
	return stop;
}

static struct thread *add_child(struct tracker *tracker, struct traced_process *parent, pid_t tid,
				bool shares_memory)
{
	bool is_thread = parent && !syscall(SYS_tgkill, parent->pid, tid, 0);
	struct traced_process *process = is_thread ? parent : tree_add_process(tracker, tid);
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
		supervisor_resume(tracker, thread, 0);
		return;
	}

	struct thread *child = add_child(tracker, thread->process, tid,
					 tracee_child_shares_memory(thread->tid, &state));

	changes_expect(&tracker->changes, thread->tid, tid);
	child->creator_sp = state.sp;
	child->stack_top = thread->stack_top;
	child->interruption.handled_calls = thread->interruption.handled_calls;
	supervisor_resume(tracker, thread, 0);
	vec_for_each (orphan, &tracker->orphans)
		if (orphan->tid == tid) {
			int status = orphan->status;

			vec_swap_remove(&tracker->orphans, orphan);
			handle_stop(tracker, child, status, &(struct rusage){0});
			break;
		}
}

// A forked child's pages start out marked as unused. On some arm64 CPUs the first use of one takes
// a fault, which fails the kernel's copy of a stack. Writing a word back takes that fault now.
static void touch_inherited_stack(const struct thread *thread, uint64_t sp)
{
	static uint8_t stack[MAX_STACK_COPY];
	uint64_t size = thread->stack_top - sp, page = (uint64_t)getpagesize();

	// A gap would mean that sp is on another stack, with unknown memory in between.
	if (size > sizeof(stack) || proc_read_memory(thread->tid, sp, stack, size) != size)
		return;
	for (uint64_t at = roundup(sp, page); at < thread->stack_top; at += page)
		tracee_write(thread->tid, at, stack + (at - sp), sizeof(long));
}

static void handle_first_stop(struct tracker *tracker, struct thread *thread)
{
	uint64_t sp = tracee_state(thread->tid).sp;

	thread->is_newborn = false;
	if (sp != thread->creator_sp)
		thread->stack_top = MIN(sp + THREAD_STACK_SLACK, roundup(sp, 4096));
	else if (ARCH_NATIVE == ARCH_ARM64 && tracker->programs.settings.never_block &&
		 thread->process->memory && thread->process->memory->users == 1)
		touch_inherited_stack(thread, sp);
	tree_record_thread(tracker, thread);
}

static void handle_exec(struct tracker *tracker, struct thread *thread, const struct rusage *usage)
{
	struct traced_process *process = thread->process;
	pid_t former_tid = tracee_event_pid(thread->tid);
	struct thread *former =
		former_tid ? map_pointer(&tracker->threads, (uint64_t)former_tid) : NULL;

	// A thread that execs takes over the first thread's id; the others are dead.
	if (former && former != thread) {
		tree_remove_thread(tracker, former, 0, NULL);
		process->anchor = 0;
	}
	if (!recording_has_begun(tracker->recording))
		lifecycle_confirm_start(tracker->recording);
	thread->interruption = (struct interruption){0};
	thread->stack_top = tracee_state(thread->tid).sp + MAIN_STACK_SLACK;
	if (!process->is_being_released)
		tree_executed(tracker, thread, usage);
}

static void handle_signal(struct tracker *tracker, struct thread *thread, int signal)
{
	struct stop stop = supervisor_stop_of(tracker, thread);
	siginfo_t info = {.si_signo = signal};

	if (signal == SYSTEM_CALL_STOP) {
		interruption_at_system_call(&thread->interruption, &stop);
		supervisor_resume(tracker, thread, 0);
		return;
	}
	ptrace(PTRACE_GETSIGINFO, thread->tid, NULL, &info);
	if (thread->process->threads.count > 1)
		interruption_await_sibling(thread->tid);
	if (deliveries_is_hold(&info, NULL)) {
		deliveries_at_hold(thread);
		thread->is_parked = thread->awaited_process != 0;
		supervisor_resume(tracker, thread, 0);
		return;
	}
	if (info.si_code == SI_USER)
		lifecycle_note_signal(tracker->recording, thread->process->pid, signal,
				      info.si_pid);
	signal = deliveries_at_signal(tracker, thread, &info);
	interruption_at_signal(&thread->interruption, &stop, signal);
	supervisor_resume(tracker, thread, signal);
}

// A stop for job control, SIGCONT included, or one that memtrack asked for.
static void handle_trap(struct tracker *tracker, struct thread *thread, int signal)
{
	struct stop stop = supervisor_stop_of(tracker, thread);
	bool stopped = signal != SIGTRAP;

	thread->is_stopped_for_job = stopped;
	lifecycle_note_stop(tracker->recording, thread->process->pid, stopped);
	if (stopped)
		interruption_at_group_stop(&thread->interruption, thread->tid);
	else
		interruption_at_signal(&thread->interruption, &stop, 0);
	if (stopped && !thread->process->is_being_released && !thread->process->is_interrupted) {
		ptrace(PTRACE_LISTEN, thread->tid, NULL, NULL);
		return;
	}
	// SIGCONT cancels a hold that is on its way, and makes this stop in its place.
	deliveries_at_hold(thread);
	supervisor_resume(tracker, thread, 0);
}

static void handle_exit(struct tracker *tracker, struct thread *thread)
{
	uint64_t call = tracee_state(thread->tid).syscall;

	if (tracee_call_makes_child(call))
		tracker->creator_killed_ns = monotonic_ns();
	thread->interruption = (struct interruption){0};
	thread->is_gathered = false;
	last_look_at_exit(tracker, thread, call);
	tree_thread_exiting(tracker, thread, call == SYS_exit);
	supervisor_resume(tracker, thread, 0);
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
		supervisor_resume(tracker, thread, 0);
		break;
	case PTRACE_EVENT_EXIT:
		handle_exit(tracker, thread);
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
	if (thread) {
		thread->process->lacks_threads |= !thread->is_exiting;
		tree_remove_thread(tracker, thread, status, usage);
	}
	lifecycle_note_end(recording, &(struct child_ending){tid, status, *usage});
	if (tid == lifecycle_command(recording) && !recording_has_begun(recording))
		lifecycle_confirm_start(recording);
}

// A signal's stop is only looked at, not collected: if memtrack dies before passing the signal on,
// the kernel then still delivers it.
static bool handle_next_change(struct tracker *tracker)
{
	siginfo_t info = {0};
	struct rusage usage = {0};

	if (!changes_peek(&tracker->changes, tracker->threads.count, &info))
		return false;
	// What the thread did before it stopped comes first, while its mappings are still as then.
	decode_ring(tracker);

	pid_t tid = info.si_pid;
	struct thread *thread = map_pointer(&tracker->threads, (uint64_t)tid);
	int status = W_STOPCODE(info.si_status);

	// The one thread that was traced for its exec has taken the first thread's id.
	if (!thread && info.si_status >> 8 == PTRACE_EVENT_EXEC && tree_find(tracker, tid))
		thread = tree_add_thread(tracker, tree_find(tracker, tid), tid);

	bool is_signal = thread && info.si_code == CLD_TRAPPED && info.si_status < _NSIG &&
			 info.si_status != SIGSTOP;
	// The kernel adds up the usage of all of a process's threads, each time that it is asked.
	bool needs_usage = !thread || thread->process->threads.count == 1 ||
			   info.si_status >> 8 == PTRACE_EVENT_EXEC;

	if (!is_signal &&
	    wait4(tid, &status, WNOHANG | WUNTRACED | __WALL, needs_usage ? &usage : NULL) != tid)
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

// A creator that is killed at the moment of the birth never tells of it. A new thread needs nothing
// from its creator, but a new process waits to hear whose memory it has.
static void adopt_orphans(struct tracker *tracker)
{
	for (size_t i = tracker->orphans.count; i--;) {
		struct orphan orphan = tracker->orphans.items[i];
		uint64_t pid = proc_status_field(orphan.tid, "Tgid"), now_ns = monotonic_ns();
		struct traced_process *parent = tree_find(tracker, (pid_t)pid);
		bool is_likely_lost = now_ns - tracker->creator_killed_ns < ORPHAN_WAIT_NS;

		if (!parent && tracker->threads.count &&
		    now_ns - orphan.since_ns <
			    (is_likely_lost ? SHORT_ORPHAN_WAIT_NS : ORPHAN_WAIT_NS))
			continue;
		vec_swap_remove(&tracker->orphans, &tracker->orphans.items[i]);
		if (!parent)
			lifecycle_unseen(tracker->recording, orphan.tid, "?",
					 "its parent was killed while starting it");
		handle_stop(tracker, add_child(tracker, parent, orphan.tid, false), orphan.status,
			    &(struct rusage){0});
	}
}

// No stop tells of a loose thread's end. The first thread's is the process's, so that comes last.
static void look_after_loose_thread(struct tracker *tracker, struct thread *thread)
{
	enum {
		EXIT_CODE_FIELD = 52
	};
	uint64_t exit_code;

	if (thread->tid == lifecycle_command(tracker->recording) ||
	    !(thread->tid == thread->process->pid
		      ? thread->process->threads.count == 1 && proc_process_has_ended(thread->tid)
		      : proc_thread_has_ended(thread->tid)))
		return;
	decode_ring(tracker);
	tree_remove_thread(tracker, thread,
			   proc_stat_field(thread->tid, EXIT_CODE_FIELD, &exit_code)
				   ? (int)exit_code
				   : WAIT_STATUS_UNKNOWN,
			   &(struct rusage){0});
}

static uint64_t deadline_of(const struct thread *thread)
{
	return MIN(thread->interruption.deadline_ns ?: UINT64_MAX,
		   thread->deliveries.deferred_until_ns ?: UINT64_MAX);
}

static void look_after(struct tracker *tracker, struct thread *thread, uint64_t now_ns)
{
	if (thread->is_loose) {
		look_after_loose_thread(tracker, thread);
	} else if (thread->is_gathered) {
		// Once in each round is enough for a process.
		if (TAKE(thread->process->checked_ns, now_ns) != now_ns)
			last_look_continue(tracker, thread->process);
	} else if (thread->is_parked) {
		if (tree_find(tracker, thread->awaited_process))
			return;
		thread->is_parked = false;
		thread->awaited_process = 0;
		supervisor_resume(tracker, thread, 0);
	} else if (deadline_of(thread) <= now_ns) {
		deliveries_send_deferred(thread);
		if (deadline_of(thread) <= now_ns)
			ptrace(PTRACE_INTERRUPT, thread->tid, NULL, NULL);
	}
}

// Returns the time until the next deadline.
static uint64_t look_after_watched_threads(struct tracker *tracker)
{
	struct map watched = TAKE(tracker->watched, (struct map){0});
	uint64_t now_ns = watched.count ? monotonic_ns() : 0, next_ns = UINT64_MAX;

	map_for_each (slot, &watched) {
		struct thread *thread = map_pointer(&tracker->threads, slot->key);

		if (thread)
			look_after(tracker, thread, now_ns);
		if ((thread = map_pointer(&tracker->threads, slot->key))) {
			watch_if_needed(tracker, thread);
			if (thread->is_gathered)
				next_ns = MIN(next_ns, now_ns + BUSY_POLL_NS);
			if (!thread->is_loose && deadline_of(thread) > now_ns)
				next_ns = MIN(next_ns, deadline_of(thread));
		}
	}
	map_free(&watched);
	return next_ns - now_ns;
}

// Producers never wake the recorder, which would cost them more than their records do. It sleeps
// for as long as lets the ring fill a little, well short of holding anyone.
static uint64_t next_timeout(uint64_t timeout_ns, size_t bytes)
{
	if (bytes > RING_WATERMARK / 4)
		return timeout_ns > SHORTEST_POLL_NS ? MIN(timeout_ns / 2, BUSY_POLL_NS) : 0;
	if (bytes > RING_WATERMARK / 16)
		return MIN(timeout_ns, BUSY_POLL_NS);
	return MIN(timeout_ns + timeout_ns / 2 + SHORTEST_POLL_NS,
		   bytes ? BUSY_POLL_NS : IDLE_POLL_NS);
}

// While records are large, it pays to read each as it comes: see rewind_if_empty() in ring.c.
static void keep_ring_empty(struct tracker *tracker)
{
	uint64_t start_ns = monotonic_ns(), busy_ns = start_ns;

	for (uint64_t now_ns = start_ns;
	     now_ns - start_ns < EAGER_SPELL_NS && now_ns - busy_ns < SHORTEST_POLL_NS;
	     now_ns = monotonic_ns())
		if (ring_has_records(&tracker->ring)) {
			decode_ring(tracker);
			busy_ns = monotonic_ns();
		}
}

bool supervisor_handle_changes(struct tracker *tracker)
{
	int changes = 0;

	decode_ring(tracker);
	while (changes < MAX_STOPS_IN_A_ROW && handle_next_change(tracker))
		changes++;
	adopt_orphans(tracker);
	return changes == MAX_STOPS_IN_A_ROW;
}

// A hold leaves the list of pending signals in the same step in which its stop can be seen.
static bool has_hold_coming(const struct thread *thread)
{
	AUTO_FREE char *status = proc_read(thread->tid, "status", NULL);

	return !thread->is_exiting && (proc_field(status, "SigPnd", 16) >> (SIGSTOP - 1) & 1);
}

// A hold that nobody takes would stop its process for good. Pairs with hold_thread().
static void end_holds(struct tracker *tracker)
{
	struct shared_state *shared = tracker->programs.tables.shared;
	uint64_t start_ns = monotonic_ns();
	bool is_clear = false;

	__atomic_store_n(&shared->holds_are_over, true, __ATOMIC_SEQ_CST);
	while (!is_clear && monotonic_ns() - start_ns < RELEASE_WAIT_NS) {
		// The kernel may send a hold from an interrupt, a moment after its program has
		// ended.
		is_clear = !__atomic_load_n(&shared->holds_under_way, __ATOMIC_SEQ_CST);
		usleep(200);
		map_for_each (slot, &tracker->threads)
			is_clear = is_clear && !has_hold_coming(slot->pointer);
		while (supervisor_handle_changes(tracker))
			continue;
	}
	// The tripwires then stay, to continue whatever does stop.
	if (!is_clear)
		traced_for_each (process, tracker)
			process->tripwire = (struct tripwire){{-1, -1}};
}

static void end_early(struct tracker *tracker)
{
	tid_list pids = {0};

	decode_ring(tracker);
	// A look takes time, in which the others may start more. Those are only let go.
	traced_for_each (process, tracker)
		vec_push(&pids, process->pid);
	vec_for_each (pid, &pids)
		last_look_and_release(tracker, *pid);
	vec_free(&pids);
	traced_for_each (process, tracker)
		tree_release(tracker, process, NULL);
	if (!tracker->sources->library)
		recording_set_end(tracker->recording, monotonic_ns());
	if (tracker->is_loaded)
		end_holds(tracker);
}

static uint64_t bytes_read(const struct tracker *tracker)
{
	return tracker->is_loaded ? *tracker->ring.consumer : 0;
}

uint64_t supervisor_work(void *context)
{
	struct tracker *tracker = context;

	if (!supervisor_has_tracees(tracker))
		return UINT64_MAX;

	// The library's rounds read the ring too.
	uint64_t position = tracker->position, records = tracker->records;

	if (tracker->is_eager)
		keep_ring_empty(tracker);
	tracker->changes.may_put_off = true;

	bool has_more = supervisor_handle_changes(tracker);
	uint64_t bytes = bytes_read(tracker) - position;

	tracker->position += bytes;
	tracker->records = tracker->ring.records;
	tracker->is_eager = bytes > EAGER_BYTES &&
			    bytes > (tracker->ring.records - records) * LARGE_RECORD_BYTES;
	tracker->timeout_ns =
		has_more || tracker->is_eager ? 0 : next_timeout(tracker->timeout_ns, bytes);
	tracker->changes.may_put_off = false;

	uint64_t until_deadline_ns = look_after_watched_threads(tracker);

	until_deadline_ns = MIN(until_deadline_ns, changes_due_in_ns(&tracker->changes));
	decode_skipped_runs(tracker, false);
	return MIN(tracker->timeout_ns, until_deadline_ns);
}

bool supervisor_has_tracees(const void *context)
{
	const struct tracker *tracker = context;

	return tracker->threads.count || tracker->orphans.count;
}

void supervisor_finish(void *context, bool has_tree_ended)
{
	struct tracker *tracker = context;

	if (!has_tree_ended)
		end_early(tracker);
	decode_skipped_runs(tracker, true);
}
