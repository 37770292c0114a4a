// Questions to a thread in a ptrace stop.
#pragma once

#include <signal.h>

#include "util/base.h"

struct user_regs_struct;

struct tracee_state {
	uint64_t sp, syscall, first_argument;
};

// 0 or a negative errno. The thread's children and threads are traced from their birth.
int tracee_seize(pid_t tid);
// False if the thread has been killed, and for a 32-bit program.
bool tracee_registers(pid_t tid, struct user_regs_struct *registers);
// Zeroed if the thread has been killed.
struct tracee_state tracee_state(pid_t tid);
pid_t tracee_event_pid(pid_t tid);
// At a fork, vfork or clone event: whether the child shares the address space.
bool tracee_child_shares_memory(pid_t tid, const struct tracee_state *state);

bool signal_is_hold(const siginfo_t *info);
bool tracee_has_pending_hold(pid_t tid);
