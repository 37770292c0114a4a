// A tracee is woken even by signals that it ignores, and by PTRACE_INTERRUPT. That makes epoll_wait
// and a few other calls fail with EINTR, which they would not do untraced.
#pragma once

#include "bpf/tables.h"
#include "util/base.h"

// What arm64 needs to remember of a thread. A child starts with a copy of its creator's.
struct interruptions {
	uint64_t handled_calls[8]; // a bit for each system call that a signal handler has cut short
	uint64_t rewound_pc, sleeps_when_rewound;
};

// At the stop for `signal`, or 0 for PTRACE_INTERRUPT: has such a call made again instead.
void interruption_undo(struct interruptions *interruptions, const struct tables *tables, pid_t tid,
		       int signal);
// Before a thread goes on from a signal's stop. It would take an ignored signal that has just woken
// another thread, which would then fail with EINTR and never stop to have that undone.
void interruption_await_sibling(pid_t tid);
