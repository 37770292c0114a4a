// A stopped thread's registers, on the machine's own architecture.
#pragma once

#include <elf.h>
#include <sys/ptrace.h>
#include <sys/uio.h>

#include "process/tracee.h"

typedef struct cpu_registers registers;

#ifdef __aarch64__
#define REGISTER_PC(r) ((r)->pc)
#define REGISTER_SP(r) ((r)->sp)
#define REGISTER_FRAME(r) ((r)->regs[29])
#define REGISTER_SPARE(r) ((r)->regs[30])
#define REGISTER_RESULT(r) ((r)->regs[0])
#define SYSTEM_CALL_SIZE 4
#define CALL_NUMBER_REGISTER 8
#else
#define REGISTER_PC(r) ((r)->rip)
#define REGISTER_SP(r) ((r)->rsp)
#define REGISTER_FRAME(r) ((r)->rbp)
#define REGISTER_SPARE(r) ((r)->rbx)
#define REGISTER_RESULT(r) ((r)->rax)
#define SYSTEM_CALL_SIZE 2
#endif

// The kernel's own results for a call that it is going to make again.
enum {
	RESTART_UNLESS_INTERRUPTING = -512,
	RESTART_UNLESS_HANDLED = -514,
	RESTART_WITH_SAVED_STATE = -516,
};

// A system call's number, then its six arguments.
enum {
	CALL_WORDS = 7
};

static inline uint64_t *register_of_call(registers *r, int word)
{
#ifdef __aarch64__
	return &r->regs[word ? word - 1 : CALL_NUMBER_REGISTER];
#else
	uint64_t *words[] = {&r->rax, &r->rdi, &r->rsi, &r->rdx, &r->r10, &r->r8, &r->r9};

	return words[word];
#endif
}

static inline bool registers_set(pid_t tid, const registers *r)
{
	return !ptrace(PTRACE_SETREGSET, tid, NT_PRSTATUS, &(struct iovec){(void *)r, sizeof(*r)});
}
