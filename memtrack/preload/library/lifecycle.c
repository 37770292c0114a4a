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

// A signal handler may fork, exec or exit in the middle of an allocator call, whose message is then
// half written. The recorder learns most of it from outside anyway.
static struct ring *idle_ring(void)
{
	struct thread *thread = current_thread();
	bool interrupts_call = (uintptr_t)&thread < thread->call_frame && !thread->in_new;

	return !interrupts_call && thread_is_recorded(thread) ? thread->ring : NULL;
}

static void announce(enum message_kind kind, uint64_t value, char *const *arguments, uint64_t other)
{
	struct ring *ring = idle_ring();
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

static void announce_exit(int status, void *unused)
{
	(void)unused;
	announce(MESSAGE_EXIT, (uint64_t)status & 0xff, NULL, 0);
}

EXPORTED void _exit(int status)
{
	announce_exit(status, NULL);
	for (;;)
		SYSTEM(SYS_exit_group, status);
}

EXPORTED void _Exit(int status)
{
	_exit(status);
}

// The child says hello at once, before it can close its way to the socket.
EXPORTED pid_t fork(void)
{
	uint64_t time_ns = session_now();
	pid_t pid = NEXT(fork)();

	if (!pid)
		idle_ring();
	else if (pid > 0)
		announce_child(pid, NULL, time_ns);
	return pid;
}

static void expect_guests(int how_long)
{
	if (current_thread() == &own_thread && idle_ring() && (int)own_thread.guests < how_long)
		own_thread.guests = how_long;
}

void *before_vfork(struct caller *caller)
{
	(void)caller;
	expect_guests(GUESTS_UNTIL_RETURN);
	return NEXT(vfork);
}

void *before_clone(struct caller *caller)
{
	uint64_t flags = caller->arguments[2];

	if ((flags & CLONE_VM) && !(flags & CLONE_SETTLS))
		expect_guests(flags & CLONE_VFORK ? GUESTS_UNTIL_RETURN : GUESTS_ALWAYS);
	return NEXT(clone);
}

static void leave_before_filter(void)
{
	struct ring *ring = idle_ring();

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

// musl has none; there, the status comes from the kernel if it can.
#pragma weak on_exit

__attribute__((constructor)) static void start(void)
{
	session_start();
	// A child must not need the loader's lock, which another thread may hold at the fork.
	exec_prepare();
	if (on_exit)
		on_exit(announce_exit, NULL);
}
