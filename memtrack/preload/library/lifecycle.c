#include "preload/library/lifecycle.h"

#include <errno.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "preload/library/loaded.h"
#include "preload/library/stubs.h"

// A signal handler may fork, exec or exit in the middle of an allocator call or of an announcement,
// whose message is then half written. So these are marked like calls, and one inside another says
// nothing; the recorder learns most of it from outside anyway.
struct turn {
	struct thread *thread;
	uintptr_t outer_frame;
	struct ring *ring; // NULL if nothing may be sent
};

static inline __attribute__((always_inline)) struct turn take_turn(void)
{
	struct thread *thread = current_thread();
	struct turn turn = {thread, thread->call_frame, NULL};
	uintptr_t frame = (uintptr_t)__builtin_frame_address(0);

	if (frame < thread->call_frame && !thread->in_new)
		return turn;
	thread->call_frame = frame;
	if (thread_is_recorded(thread))
		turn.ring = thread->ring;
	return turn;
}

static void end_turn(const struct turn *turn)
{
	turn->thread->call_frame = turn->outer_frame;
}

#define AUTO_TURN __attribute__((cleanup(end_turn)))

static bool join_session(void)
{
	AUTO_TURN struct turn turn = take_turn();

	return turn.ring;
}

static void announce(enum message_kind kind, uint64_t value, char *const *arguments, uint64_t other)
{
	AUTO_TURN struct turn turn = take_turn();
	struct ring *ring = turn.ring;
	struct rusage usage = {0};
	size_t size = 0, count = 0;

	for (; arguments && arguments[count]; count++) {
		if (size + strlen(arguments[count]) >= MAX_EXEC_ARGUMENTS)
			break;
		size += strlen(arguments[count]) + 1;
	}

	struct message *message =
		ring ? message_begin(ring, kind, sizeof(*message) + (size + 7) / 8 * 8) : NULL;

	if (!message)
		return;
	SYSTEM(SYS_getrusage, RUSAGE_SELF, &usage);
	message->function = (uint16_t)size;
	message->address = value;
	message->size = (uint64_t)usage.ru_maxrss << 10;
	message->other = other;
	for (size_t i = 0, at = 0; i < count; at += strlen(arguments[i++]) + 1)
		memcpy((char *)message->payload + at, arguments[i], strlen(arguments[i]) + 1);
	message_send(ring, message);
}

void announce_child(long pid, char *const *arguments, uint64_t time_ns)
{
	announce(MESSAGE_CHILD, (uint64_t)pid, arguments, time_ns);
}

void announce_exec(char *const *arguments)
{
	announce(MESSAGE_EXEC, 0, arguments, 0);
}

void announce_failed_exec(void)
{
	announce(MESSAGE_EXEC_FAILED, 0, NULL, 0);
}

void announce_exit(int status)
{
	announce(MESSAGE_EXIT, (uint64_t)status & 0xff, NULL, 0);
}

// The child says hello at once, before it can close its way to the socket.
EXPORTED pid_t fork(void)
{
	uint64_t time_ns = clock_ordered_ns();
	pid_t pid = NEXT(fork)();

	if (!pid)
		join_session();
	else if (pid > 0)
		announce_child(pid, NULL, time_ns);
	return pid;
}

static void expect_guests(int how_long)
{
	if (current_thread() == &own_thread && join_session() && (int)own_thread.guests < how_long)
		own_thread.guests = how_long;
}

void *before_vfork(struct caller *caller)
{
	(void)caller;
	expect_guests(GUESTS_UNTIL_RETURN);
	return NEXT_ADDRESS("vfork");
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

	thread->stack_top = (uintptr_t)start;
	thread->stack_low = thread->stack_high = 0;

	int status = start->function(start->argument);

	if (is_process)
		announce_exit(status);
	return status;
}

void *before_clone(struct caller *caller)
{
	uint64_t *arguments = caller->arguments, flags = arguments[2];

	if (is_sandboxed || (flags & CLONE_SETTLS) || !arguments[0] || !arguments[1])
		return NEXT(clone);
	if (flags & CLONE_VM)
		expect_guests(flags & CLONE_VFORK ? GUESTS_UNTIL_RETURN : GUESTS_ALWAYS);
	if (own_thread.guests || !(flags & CLONE_VM)) {
		struct clone_start *start = (struct clone_start *)(arguments[1] & ~15ULL) - 1;

		*start = (struct clone_start){(int (*)(void *))arguments[0], (void *)arguments[3]};
		arguments[0] = (uintptr_t)run_clone_child;
		arguments[1] = arguments[3] = (uintptr_t)start;
	}
	return NEXT(clone);
}

static void leave_before_filter(void)
{
	AUTO_TURN struct turn turn = take_turn();
	struct ring *ring = turn.ring;

	if (ring)
		message_say(ring, MESSAGE_SANDBOXED, 0, true);
	is_sandboxed = true;
	own_thread.guests = GUESTS_NONE;
	STORE(session->state, SESSION_OFF);
}

// A null filter only asks whether the kernel has the feature.
void *before_prctl(struct caller *caller)
{
	const uint64_t *arguments = caller->arguments;

	if ((int)arguments[0] == PR_SET_SECCOMP &&
	    (arguments[1] == SECCOMP_MODE_STRICT || arguments[2]))
		leave_before_filter();
	return NEXT(prctl);
}

void *before_syscall(struct caller *caller)
{
	const uint64_t *arguments = caller->arguments;

	if ((int)arguments[0] == SYS_seccomp &&
	    (((int)arguments[1] == SECCOMP_SET_MODE_FILTER && arguments[3]) ||
	     ((int)arguments[1] == SECCOMP_SET_MODE_STRICT && !(int)arguments[2])))
		leave_before_filter();
	return NEXT(syscall);
}

__attribute__((constructor)) static void start(void)
{
	join_session();
	// A child must not need the loader's lock, which another thread may hold at the fork.
	exec_prepare();
	exit_prepare();
}
