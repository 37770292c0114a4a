// Finishes the system calls that being traced cuts short.
//
// A tracee is woken by signals that it ignores, by SIGCONT and by PTRACE_INTERRUPT. Untraced, it
// would sleep on. Most calls are then restarted by the kernel, but epoll_wait and some others fail
// with EINTR, and a write that has transferred a part returns short. Such a call is made again, or
// its remainder is, and the thread is followed with PTRACE_SYSCALL until it ends. A timeout is not
// changed: the tracer interrupts the call when the original one runs out.
#pragma once

#include "process/blocking_calls.h"
#include "process/tracee.h"

enum interruption_phase {
	INTERRUPTION_NONE,
	INTERRUPTION_REWOUND, // the thread is about to make the call again
	INTERRUPTION_RUNNING, // it is in that call
	INTERRUPTION_SETTLED, // its result stands, although further stops may still show it
};

// One for each thread; a zeroed one is ready.
struct interruption {
	enum interruption_phase phase;
	struct cpu_registers registers; // as the call first returned
	struct system_call call;
	uint64_t done, sequel;
	struct call_timeout timeout;
	uint64_t deadline_ns; // if not 0: interrupt the thread from this time on
	// For arm64: a bit for each call that a signal handler has cut short. Children inherit
	// these.
	struct handled_calls {
		uint64_t bits[8];
	} handled_calls;
};

// What the tracer knows of a stopped thread, beyond what ptrace tells. All but `tid` may be 0.
struct stop {
	pid_t tid;
	uint64_t asleep_since_ns; // if this stop woke the thread from a system call
	// On arm64 a call's result replaces its first argument. This is that argument, for the call
	// that returns to `first_argument_pc`.
	uint64_t first_argument, first_argument_pc;
};

// Of a call that a stopped thread is going to make again.
struct time_limit {
	uint64_t deadline_ns; // 0 if there is none, or it cannot be kept
	struct system_call call;
	uint64_t data_address; // of the room for the call's struct remainder_data
};

// At the stop for `signal`, or with 0 at one that the program would not have had untraced.
void interruption_at_signal(struct interruption *interruption, const struct stop *stop, int signal);
void interruption_at_system_call(struct interruption *interruption, const struct stop *stop);
// For a tracer that is about to leave: has the thread finish its call by itself. The stop must be
// one that the program would not have had untraced. The result is for the next function.
struct time_limit interruption_finish_alone(const struct stop *stop);
// Just before the thread goes on: takes the time that it has been stopped off its call's timeout.
void interruption_renew_limit(pid_t tid, struct time_limit limit);
// Job control cuts calls short with or without a tracer.
void interruption_at_group_stop(struct interruption *interruption, pid_t tid);
// Resumes the thread, and passes `signal` on to it.
void interruption_resume(const struct interruption *interruption, pid_t tid, int signal);

// Before a thread goes on from a signal's stop. It would take an ignored signal that has just woken
// another thread, which would then fail with EINTR and never stop to have that undone.
void interruption_await_sibling(pid_t tid);
