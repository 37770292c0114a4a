#include "bpf/tracee.h"

#include <elf.h>
#include <errno.h>
#include <sched.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>

#include "record/proc.h"

int tracee_seize(pid_t tid)
{
	const long options = PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE |
			     PTRACE_O_TRACEEXEC | PTRACE_O_TRACEEXIT;

	return ptrace(PTRACE_SEIZE, tid, NULL, options) ? -errno : 0;
}

bool tracee_registers(pid_t tid, struct user_regs_struct *registers)
{
	struct iovec buffer = {registers, sizeof(*registers)};

	return !ptrace(PTRACE_GETREGSET, tid, NT_PRSTATUS, &buffer) &&
	       buffer.iov_len == sizeof(*registers);
}

struct tracee_state tracee_state(pid_t tid)
{
	struct user_regs_struct registers;

	if (!tracee_registers(tid, &registers))
		return (struct tracee_state){0};
#ifdef __aarch64__
	return (struct tracee_state){registers.sp, registers.regs[8], registers.regs[0]};
#else
	return (struct tracee_state){registers.rsp, registers.orig_rax, registers.rdi};
#endif
}

pid_t tracee_event_pid(pid_t tid)
{
	unsigned long message = 0;

	ptrace(PTRACE_GETEVENTMSG, tid, NULL, &message);
	return (pid_t)message;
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

bool signal_is_hold(const siginfo_t *info)
{
	return info->si_signo == SIGSTOP && info->si_code == SI_KERNEL;
}

bool tracee_has_pending_hold(pid_t tid)
{
	struct __ptrace_peeksiginfo_args which = {.nr = 1};
	siginfo_t info;

	for (; ptrace(PTRACE_PEEKSIGINFO, tid, &which, &info) == 1; which.off++)
		if (signal_is_hold(&info))
			return true;
	return false;
}
