// Questions to a thread in a ptrace stop.
#pragma once

#include <signal.h>

#include "util/base.h"

// What waitpid shows as the signal of a stop at a system call's entry or exit.
enum {
	SYSTEM_CALL_STOP = SIGTRAP | 0x80
};

// As NT_PRSTATUS lays them out.
struct cpu_registers {
#ifdef __aarch64__
	uint64_t regs[31], sp, pc, pstate;
#else
	uint64_t r15, r14, r13, r12, rbp, rbx, r11, r10, r9, r8, rax, rcx, rdx, rsi, rdi, orig_rax;
	uint64_t rip, cs, eflags, rsp, ss, fs_base, gs_base, ds, es, fs, gs;
#endif
};

struct tracee_state {
	uint64_t pc, sp, syscall, first_argument;
	bool is_in_system_call; // on arm64, also when it is only next to one
};

// 0 or a negative errno. The thread's children and threads are traced from their birth.
int tracee_seize(pid_t tid);
// False if the thread has been killed, and for a 32-bit program.
bool tracee_registers(pid_t tid, struct cpu_registers *registers);
void tracee_set_pc(pid_t tid, uint64_t pc);
// Writes even to code. `size` is a multiple of 8.
bool tracee_write(pid_t tid, uint64_t address, const void *bytes, size_t size);
bool tracee_has_system_call_at(pid_t tid, uint64_t address);
// Zeroed if the thread has been killed.
struct tracee_state tracee_state(pid_t tid);
pid_t tracee_event_pid(pid_t tid);
bool tracee_call_makes_child(uint64_t number);
// At a fork, vfork or clone event: whether the child shares the address space.
bool tracee_child_shares_memory(pid_t tid, const struct tracee_state *state);

// Whether a signal that `matches` waits for the thread itself or, with `shared`, for its process.
bool tracee_has_pending(pid_t tid, bool shared,
			bool (*matches)(const siginfo_t *info, const void *context),
			const void *context);
