#include "process/tracee.h"

#include <elf.h>
#include <errno.h>
#include <sched.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "process/proc.h"

int tracee_seize(pid_t tid)
{
	const long options = PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE |
			     PTRACE_O_TRACEEXEC | PTRACE_O_TRACEEXIT | PTRACE_O_TRACESYSGOOD;

	return ptrace(PTRACE_SEIZE, tid, NULL, options) ? -errno : 0;
}

bool tracee_registers(pid_t tid, struct cpu_registers *registers)
{
	struct iovec buffer = {registers, sizeof(*registers)};

	return !ptrace(PTRACE_GETREGSET, tid, NT_PRSTATUS, &buffer) &&
	       buffer.iov_len == sizeof(*registers);
}

void tracee_set_pc(pid_t tid, uint64_t pc)
{
	struct cpu_registers registers;

	if (!tracee_registers(tid, &registers))
		return;
#ifdef __aarch64__
	registers.pc = pc;
#else
	registers.rip = pc;
#endif
	ptrace(PTRACE_SETREGSET, tid, NT_PRSTATUS, &(struct iovec){&registers, sizeof(registers)});
}

bool tracee_write(pid_t tid, uint64_t address, const void *bytes, size_t size)
{
	for (size_t at = 0; at < size; at += sizeof(long)) {
		long word;

		memcpy(&word, (const char *)bytes + at, sizeof(word));
		if (ptrace(PTRACE_POKETEXT, tid, address + at, word))
			return false;
	}
	return true;
}

// Unlike a plain read, PTRACE_PEEKTEXT also sees code that is mapped execute-only.
bool tracee_has_system_call_at(pid_t tid, uint64_t address)
{
#ifdef __aarch64__
	return (uint32_t)ptrace(PTRACE_PEEKTEXT, tid, address, NULL) == 0xd4000001;
#else
	return (uint16_t)ptrace(PTRACE_PEEKTEXT, tid, address, NULL) == 0x050f;
#endif
}

struct tracee_state tracee_state(pid_t tid)
{
	struct cpu_registers registers;

	if (!tracee_registers(tid, &registers))
		return (struct tracee_state){0};
#ifdef __aarch64__
	return (struct tracee_state){registers.pc, registers.sp, registers.regs[8],
				     registers.regs[0],
				     tracee_has_system_call_at(tid, registers.pc) ||
					     tracee_has_system_call_at(tid, registers.pc - 4)};
#else
	return (struct tracee_state){registers.rip, registers.rsp, registers.orig_rax,
				     registers.rdi, (long long)registers.orig_rax >= 0};
#endif
}

pid_t tracee_event_pid(pid_t tid)
{
	unsigned long message = 0;

	ptrace(PTRACE_GETEVENTMSG, tid, NULL, &message);
	return (pid_t)message;
}

bool tracee_call_makes_child(uint64_t number)
{
#ifdef SYS_vfork
	if (number == SYS_fork || number == SYS_vfork)
		return true;
#endif
	return number == SYS_clone || number == SYS_clone3;
}

bool tracee_child_shares_memory(pid_t tid, const struct tracee_state *state)
{
	uint64_t flags = state->syscall == SYS_clone ? state->first_argument : 0;

	if (state->syscall == SYS_clone3)
		proc_read_memory(tid, state->first_argument, &flags, sizeof(flags));
#ifdef SYS_vfork
	if (state->syscall == SYS_vfork)
		return true;
#endif
	return flags & CLONE_VM;
}

bool tracee_has_pending(pid_t tid, bool shared,
			bool (*matches)(const siginfo_t *info, const void *context),
			const void *context)
{
	struct __ptrace_peeksiginfo_args which = {.flags = shared ? PTRACE_PEEKSIGINFO_SHARED : 0,
						  .nr = 1};
	siginfo_t info;

	for (; ptrace(PTRACE_PEEKSIGINFO, tid, &which, &info) == 1; which.off++)
		if (matches(&info, context))
			return true;
	return false;
}
