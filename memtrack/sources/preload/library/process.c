// The hooks on the loader and on libc's functions that start, change and end processes.
#include "sources/preload/library/process.h"

#include <fcntl.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/stat.h>

#include "sources/preload/library/announce.h"
#include "sources/preload/library/delivery.h"
#include "sources/preload/library/exec.h"
#include "sources/preload/library/fatal_signals.h"
#include "sources/preload/library/hooks.h"
#include "sources/preload/library/notes.h"
#include "sources/preload/library/own_image.h"
#include "sources/preload/library/python.h"
#include "sources/preload/library/quarantine.h"
#include "sources/preload/library/turns.h"

static uint64_t run_housekeeping(struct caller *caller)
{
	struct thread *thread = current_thread();

	if (!thread)
		return caller->hook->original;

	struct mark outer = TAKE(thread->mark, ((struct mark){caller, 0}));

	call_original(caller, caller->hook->original, 0);
	thread->mark = outer;
	return CALL_IS_DONE;
}

static void follow_loader(void)
{
	struct thread *thread = current_thread();

	if (!thread)
		return;

	struct lane lane = lane_take(thread);

	if (lane.ring)
		hooks_catch_up(lane.ring);
	lane_give_back(thread, lane);
}

// The first process of a pid namespace is not killed by most signals, and must not be woken by
// them.
static void resume_in_child(void)
{
	if (session_resume() && session->own_pid == 1)
		fatal_signals_stop_watching();
}

// The child says hello at once, before it can close its way to the socket.
static uint64_t run_fork(struct caller *caller)
{
	struct thread *thread = current_thread();
	uint64_t time_ns = clock_ordered_ns();

	fatal_signals_await_ending();
	if (thread && settings.checks_leaks)
		note_send(thread, NOTE_FORK_BEGINS, 0, 0);
	if (thread)
		rings_before_fork(thread);
	call_original(caller, caller->hook->original, 0);

	int32_t pid = (int32_t)CALLER_RESULT(caller);

	if (thread)
		rings_after_fork(thread, !pid);
	if (!pid) {
		threads_drop_countdowns();
		resume_in_child();
	} else if (pid > 0) {
		announce((struct announcement){MESSAGE_CHILD, (uint64_t)pid, time_ns});
	}
	if (pid && thread && settings.checks_leaks)
		note_send(thread, NOTE_FORK_ENDS, 0, 0);
	return CALL_IS_DONE;
}

// The thread must have joined the session, so that it can tell itself from its guests.
static bool expect_guests(enum guests how_long)
{
	struct thread *thread = current_thread();

	if (!thread || thread != own_thread())
		return thread;

	struct lane lane = lane_take_for(thread, false);

	lane_give_back(thread, lane);
	if (lane.ring)
		thread->guests = MAX(thread->guests, how_long);
	return lane.ring;
}

static void announce_exit(int status)
{
	if (settings.checks_leaks) {
		fatal_signals_claim_ending();
		clear_dead_stack();
	}
	announce((struct announcement){MESSAGE_EXIT, (uint8_t)status, .waits = true});
}

// The scan reads the hook's frame. The registers after the call's `used` arguments are dead.
static void exit_from(struct caller *caller, size_t used)
{
	memset(caller->registers + used, 0, sizeof(caller->registers) - used * sizeof(uint64_t));
	caller->padding = 0;
	announce_exit((int)caller->registers[used - 1]);
}

// It lies at the top of the child's stack.
struct clone_start {
	int (*function)(void *);
	void *argument;
};

// The child's stack ends here. musl's clone on arm64 leaves it its parent's frame pointer.
static int run_clone_child(struct clone_start *start)
{
	struct thread *thread = current_thread();
	bool is_process = SYSTEM(SYS_getpid) == SYSTEM(SYS_gettid);

	if (thread) {
		thread->stack_top = (uintptr_t)start;
		thread->stack_low = thread->stack_high = 0;
	}
	resume_in_child();

	int status = start->function(start->argument);

	if (is_process)
		announce_exit(status);
	return status;
}

static void prepare_clone(uint64_t *arguments)
{
	uint64_t flags = arguments[2];

	if ((flags & CLONE_SETTLS) || !arguments[0] || !arguments[1] ||
	    ((flags & CLONE_VM) &&
	     !expect_guests(flags & CLONE_VFORK ? GUESTS_UNTIL_RETURN : GUESTS_ALWAYS)))
		return;

	if ((flags & (CLONE_VM | CLONE_VFORK | CLONE_THREAD)) == CLONE_VM)
		STORE(session->area->has_lasting_guests, true);

	struct clone_start *start = (struct clone_start *)(arguments[1] & ~15ULL) - 1;

	*start = (struct clone_start){(int (*)(void *))arguments[0], (void *)arguments[3]};
	arguments[0] = (uintptr_t)run_clone_child;
	arguments[1] = arguments[3] = (uintptr_t)start;
}

// `filter` is 0 if no system call is safe any more.
static void prepare_for_filter(uint64_t filter)
{
	if (announce((struct announcement){MESSAGE_SANDBOXED, filter, .waits = true}) ==
	    VERDICT_STAY)
		return;
	session_leave();
	is_sandboxed = true;
}

static void watch_ptrace(const uint64_t *arguments)
{
	int request = (int)arguments[0];

	if (settings.has_tracer &&
	    (request == PTRACE_TRACEME || request == PTRACE_ATTACH || request == PTRACE_SEIZE))
		announce((struct announcement){MESSAGE_PTRACE,
					       request == PTRACE_TRACEME ? 0 : arguments[1],
					       .waits = true});
}

// A null filter only asks whether the kernel has the feature.
static void watch_prctl(const uint64_t *arguments)
{
	if ((int)arguments[0] == PR_SET_TSC && (int)arguments[1] == PR_TSC_SIGSEGV)
		clock_avoid_counter();
	// The library's own system calls would be handed to the program, as under a filter.
	if ((int)arguments[0] == PR_SET_SYSCALL_USER_DISPATCH && arguments[1])
		prepare_for_filter(0);
	if ((int)arguments[0] == PR_SET_SECCOMP &&
	    (arguments[1] == SECCOMP_MODE_STRICT || arguments[2]))
		prepare_for_filter(arguments[1] == SECCOMP_MODE_STRICT ? 0 : arguments[2]);
}

// The kernel counts a process's threads in the links of this folder.
static bool is_only_thread(void)
{
	struct stat status = {0};

	SYSTEM(SYS_newfstatat, AT_FDCWD, "/proc/self/task", &status, 0);
	return status.st_nlink == 3;
}

static void watch_syscall(struct caller *caller)
{
	const uint64_t *arguments = caller->registers + 1;
	int number = (int)caller->registers[0];

	if (number == SYS_seccomp &&
	    (((int)arguments[0] == SECCOMP_SET_MODE_FILTER && arguments[2]) ||
	     ((int)arguments[0] == SECCOMP_SET_MODE_STRICT && !(int)arguments[1])))
		prepare_for_filter((int)arguments[0] == SECCOMP_SET_MODE_FILTER ? arguments[2] : 0);
	else if (number == SYS_ptrace)
		watch_ptrace(arguments);
	else if (number == SYS_prctl)
		watch_prctl(arguments);
	else if (number == SYS_exit_group ||
		 (number == SYS_exit && settings.checks_leaks && is_only_thread()))
		exit_from(caller, 2);
}

static bool starts_program(const struct caller *caller)
{
	enum hook_kind kind = caller->hook->kind;
	int number = (int)caller->registers[0];

	return kind == HOOK_EXECVE || kind == HOOK_EXECVEAT || kind == HOOK_FEXECVE ||
	       (kind == HOOK_SYSCALL && (number == SYS_execve || number == SYS_execveat));
}

bool yield_to_tracer(void)
{
	const struct thread *thread = current_thread();

	if (!thread || thread->mark.caller || thread->busy_lanes)
		return false;
	announce((struct announcement){MESSAGE_YIELDING, .waits = true});
	return LOAD(session->state) != SESSION_YIELDING;
}

uint64_t handle_process_hook(struct caller *caller)
{
	const struct hook *hook = caller->hook;

	if (hook->kind == HOOK_POOL)
		return python_handle_pool(caller);
	if (starts_program(caller) && settings.tells_turns && !is_sandboxed &&
	    session->state == SESSION_ON && SYSTEM(SYS_getpid) == session->own_pid)
		turns_await(TURN_EXIT);
	if (starts_program(caller))
		return exec_run(caller);
	if (hook->kind == HOOK_FIND_OBJECT)
		return own_image_answer_search(caller);
	if (hook->kind == HOOK_EACH_OBJECT && !is_sandboxed)
		return own_image_join_list(caller);
	if (hook->kind == HOOK_SIGACTION)
		return fatal_signals_hide_from(caller, (int)caller->registers[0]);
	if (hook->kind == HOOK_SYSCALL && (int)caller->registers[0] == SYS_rt_sigaction)
		return fatal_signals_hide_from(caller, (int)caller->registers[1]);
	if (is_sandboxed || session->state >= SESSION_OFF)
		return hook->original;
	switch (hook->kind) {
	case HOOK_MMAP:
	case HOOK_MUNMAP:
	case HOOK_MREMAP:
	case HOOK_SBRK:
		return notes_handle_mapping(caller);
	case HOOK_SIGALTSTACK:
		return notes_handle_signal_stack(caller);
	case HOOK_HOUSEKEEPING:
		return run_housekeeping(caller);
	case HOOK_FORK:
		return run_fork(caller);
	case HOOK_LOCK_ALL:
		call_original(caller, hook->original, 0);
		session_unlock_memory();
		return CALL_IS_DONE;
	case HOOK_STATISTICS:
		if (current_thread())
			quarantine_empty(current_thread(), caller);
		break;
	case HOOK_LOADER:
		follow_loader();
		break;
	case HOOK_VFORK:
		expect_guests(GUESTS_UNTIL_RETURN);
		break;
	case HOOK_CLONE:
		prepare_clone(caller->registers);
		break;
	case HOOK_SHUTDOWN:
		clear_dead_stack();
		turns_await(TURN_EXIT);
		break;
	case HOOK_EXIT:
		exit_from(caller, 1);
		break;
	case HOOK_PRCTL:
		watch_prctl(caller->registers);
		break;
	case HOOK_PTRACE:
		watch_ptrace(caller->registers);
		break;
	case HOOK_SYSCALL:
		watch_syscall(caller);
		break;
	default:
		break;
	}
	return hook->original;
}
