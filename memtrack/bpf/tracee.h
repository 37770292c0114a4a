// Questions to, and repairs of, a thread in a ptrace stop.
#pragma once

#include <signal.h>

#include "util/base.h"

struct tracee_state {
	uint64_t sp, syscall, first_argument;
};

// 0 or a negative errno. The thread's children and threads are traced from their birth.
int tracee_seize(pid_t tid);
// Zeroed if the thread has been killed.
struct tracee_state tracee_state(pid_t tid);
pid_t tracee_event_pid(pid_t tid);
// At a fork, vfork or clone event: whether the child shares the address space.
bool tracee_child_shares_memory(pid_t tid, const struct tracee_state *state);

bool signal_is_hold(const siginfo_t *info);
bool tracee_has_pending_hold(pid_t tid);
// A tracee is woken even by signals that it ignores, and by PTRACE_INTERRUPT (signal 0). That makes
// epoll_wait and a few other calls fail with EINTR; this has such a call restarted instead.
void tracee_undo_interruption(pid_t tid, int signal);
