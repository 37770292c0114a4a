// Every signal stops a tracee on its way. These are the things to do before passing it on.
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>

#include "sources/uprobes/tracker.h"

#define MAX_DEFERRAL_NS (200 * NS_PER_MS)
#define TICK_WINDOW_NS (200 * NS_PER_MS)

enum {
	MAX_TICKS_IN_WINDOW = 1000,
	MAX_OVERTAKEN = 1000,
#ifdef __aarch64__
	SMALLEST_SIGNAL_FRAME = 4096,
	BREAKPOINT_OVERSHOOT = 0,
#else
	SMALLEST_SIGNAL_FRAME = 1024,
	BREAKPOINT_OVERSHOOT = 1,
#endif
};

bool deliveries_is_hold(const siginfo_t *info, MAYBE_UNUSED const void *unused)
{
	return info->si_signo == SIGSTOP && info->si_code == SI_KERNEL;
}

static bool has_number(const siginfo_t *info, const void *signal)
{
	return info->si_signo == *(const int *)signal;
}

static void send_to_thread(const struct thread *thread, int signal)
{
	syscall(SYS_tgkill, thread->process->pid, thread->tid, signal);
}

void deliveries_send_deferred(struct thread *thread)
{
	struct deliveries *deliveries = &thread->deliveries;

	if (thread->state)
		thread->state->hold_on_return = false;
	vec_for_each (info, &deliveries->deferred) {
		vec_push(&deliveries->resent, *info);
		send_to_thread(thread, info->si_signo);
	}
	deliveries->deferred.count = 0;
	deliveries->deferred_until_ns = 0;
}

void deliveries_at_hold(struct thread *thread)
{
	unsigned int swallowed = thread->state ? TAKE(thread->state->swallowed_continue, 0) : 0;

	if (swallowed & SWALLOWED_FROM_THREAD)
		send_to_thread(thread, SIGCONT);
	if (swallowed & SWALLOWED_FROM_PROCESS)
		kill(thread->process->pid, SIGCONT);
	if (thread->state && !thread->state->stack.depth)
		deliveries_send_deferred(thread);
}

// In another pid namespace the sender shows as 0.
static bool restore_details(struct thread *thread, const siginfo_t *info)
{
	__typeof__(thread->deliveries.resent) *resent = &thread->deliveries.resent;

	if (info->si_code != SI_TKILL || (info->si_pid && info->si_pid != getpid()))
		return false;
	vec_for_each (original, resent)
		if (original->si_signo == info->si_signo) {
			ptrace(PTRACE_SETSIGINFO, thread->tid, NULL, original);
			resent->count--;
			memmove(original, original + 1,
				(size_t)(resent->items + resent->count - original) *
					sizeof(*original));
			return true;
		}
	return false;
}

// Not a fault, which would only come again, nor a signal of job control.
static bool can_wait(int signal)
{
	const uint64_t urgent = 1ULL << SIGSEGV | 1ULL << SIGBUS | 1ULL << SIGILL | 1ULL << SIGFPE |
				1ULL << SIGTRAP | 1ULL << SIGSYS | 1ULL << SIGABRT |
				1ULL << SIGSTOP | 1ULL << SIGTSTP | 1ULL << SIGTTIN |
				1ULL << SIGTTOU | 1ULL << SIGCONT;

	return signal >= 64 || !(urgent >> signal & 1);
}

// The kernel takes a return probe for abandoned when the thread meets another one higher in memory,
// and kills the thread once the first call does return. A handler on a high signal stack would
// cause that by allocating, so its signal waits for the few microseconds that the call has left.
static bool defer(struct thread *thread, const siginfo_t *info, const struct tracee_state *where)
{
	struct deliveries *deliveries = &thread->deliveries;

	if (!thread->state->has_high_signal_stack || !can_wait(info->si_signo) ||
	    where->is_in_system_call)
		return false;
	// The kernel keeps one of each standard signal pending.
	vec_for_each (waiting, &deliveries->deferred)
		if (waiting->si_signo == info->si_signo && info->si_signo < __SIGRTMIN)
			return true;
	vec_push(&deliveries->deferred, *info);
	deliveries->deferred_until_ns =
		deliveries->deferred_until_ns ?: monotonic_ns() + MAX_DEFERRAL_NS;
	thread->state->hold_on_return = true;
	return true;
}

// Tells the BPF programs that calls below the signal's frame are a handler's, not the allocator's.
static void mark_handler(struct tracker *tracker, struct call_stack *stack, uint64_t sp)
{
	while (stack->depth && stack->calls[stack->depth - 1].kind == SITE_SIGNAL &&
	       stack->calls[stack->depth - 1].frame < sp)
		stack->depth--;
	if (stack->depth == MAX_CALL_DEPTH)
		__atomic_fetch_add(&tracker->programs.tables.shared->lost[LOSS_TOO_DEEP], 1,
				   __ATOMIC_RELAXED);
	else if (stack->depth)
		stack->calls[stack->depth++] = (struct call){.frame = sp - SMALLEST_SIGNAL_FRAME,
							     .kind = SITE_SIGNAL,
							     .origin = NO_INDEX};
}

static bool is_from_timer(const siginfo_t *info)
{
	int signal = info->si_signo;

	return info->si_code == SI_TIMER ||
	       (info->si_code == SI_KERNEL &&
		(signal == SIGALRM || signal == SIGPROF || signal == SIGVTALRM));
}

// Real-time signals do not count, since a long queue of them may be a single burst.
static bool is_sent_and_unblocked(const siginfo_t *info, const void *blocked)
{
	return info->si_code <= SI_USER && info->si_signo < __SIGRTMIN &&
	       !(*(const uint64_t *)blocked >> (info->si_signo - 1) & 1);
}

// Whether the next signal is already waiting, so that the thread will stop again at once.
static bool is_overtaken(pid_t tid, const siginfo_t *info)
{
	uint64_t blocked = 0;

	if (is_from_timer(info))
		return tracee_has_pending(tid, true, has_number, &info->si_signo) ||
		       tracee_has_pending(tid, false, has_number, &info->si_signo);
	return is_sent_and_unblocked(info, &blocked) &&
	       !ptrace(PTRACE_GETSIGMASK, tid, sizeof(blocked), &blocked) &&
	       (tracee_has_pending(tid, true, is_sent_and_unblocked, &blocked) ||
		tracee_has_pending(tid, false, is_sent_and_unblocked, &blocked));
}

// Signals that come about as fast as a stop takes leave the thread no time to run.
static bool is_flooded(struct thread *thread, const siginfo_t *info)
{
	struct deliveries *deliveries = &thread->deliveries;
	uint64_t now_ns = monotonic_ns();

	// A fault, or a child's exit, comes only as fast as the program runs.
	if (!is_from_timer(info) && info->si_code > SI_USER)
		return false;
	if (now_ns - deliveries->window_start_ns > TICK_WINDOW_NS) {
		deliveries->window_start_ns = now_ns;
		deliveries->ticks_in_window = 0;
	}
	deliveries->ticks_in_window += is_from_timer(info);
	if (is_overtaken(thread->tid, info))
		deliveries->overtaken++;
	else
		deliveries->overtaken -= deliveries->overtaken > 0;
	return deliveries->ticks_in_window > MAX_TICKS_IN_WINDOW ||
	       deliveries->overtaken > MAX_OVERTAKEN;
}

static void let_loose(struct tracker *tracker, struct thread *thread)
{
	deliveries_send_deferred(thread);
	thread->is_loose = true;
	thread->state->is_loose = true;
	tree_mark_partly_seen(
		tracker, thread->process,
		"one of its threads gets signals too often for a tracer, so the "
		"threads, processes and libraries that this thread adds from here on are "
		"not recorded; use --engine preload");
}

static bool undo_copied_breakpoint(struct tracker *tracker, struct thread *thread,
				   const siginfo_t *info)
{
	if (info->si_signo != SIGTRAP || info->si_code <= 0)
		return false;

	uint64_t address = tracee_state(thread->tid).pc - BREAKPOINT_OVERSHOOT;

	if (!probing_has_site(tracker, thread->process, address) ||
	    !probing_clean_copies(tracker, thread, address))
		return false;
	tracee_set_pc(thread->tid, address);
	return true;
}

int deliveries_at_signal(struct tracker *tracker, struct thread *thread, const siginfo_t *info)
{
	bool has_waited = restore_details(thread, info);

	if (!thread->state)
		return info->si_signo;
	if (undo_copied_breakpoint(tracker, thread, info))
		return 0;
	if (is_flooded(thread, info) &&
	    !tracee_has_pending(thread->tid, false, deliveries_is_hold, NULL))
		let_loose(tracker, thread);
	if (!thread->state->stack.depth)
		return info->si_signo;

	struct tracee_state where = tracee_state(thread->tid);

	if (!has_waited && !thread->is_loose && defer(thread, info, &where))
		return 0;
	mark_handler(tracker, &thread->state->stack, where.sp);
	return info->si_signo;
}
