#include "bpf/tracee.h"

#include <elf.h>
#include <errno.h>
#include <sched.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>

#include "record/proc.h"
#include "util/log.h"

int tracee_seize(pid_t tid)
{
	const long options = PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE |
			     PTRACE_O_TRACEEXEC | PTRACE_O_TRACEEXIT;

	return ptrace(PTRACE_SEIZE, tid, NULL, options) ? -errno : 0;
}

// False for a 32-bit program too.
static bool read_registers(pid_t tid, struct user_regs_struct *registers)
{
	struct iovec buffer = {registers, sizeof(*registers)};

	return !ptrace(PTRACE_GETREGSET, tid, NT_PRSTATUS, &buffer) &&
	       buffer.iov_len == sizeof(*registers);
}

struct tracee_state tracee_state(pid_t tid)
{
	struct user_regs_struct registers;

	if (!read_registers(tid, &registers))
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

static bool is_ignored(pid_t tid, int signal)
{
	AUTO_FREE char *status = proc_read(tid, "status", NULL);
	uint64_t bit = 1ULL << (signal - 1);

	if (proc_field(status, "SigCgt", 16) & bit)
		return false;
	return (proc_field(status, "SigIgn", 16) & bit) || signal == SIGCHLD || signal == SIGURG ||
	       signal == SIGWINCH;
}

#ifdef __aarch64__
// By the time of the stop, the kernel has overwritten the call's first argument with its result,
// and ptrace cannot read the original. So the call cannot be made again.
void tracee_undo_interruption(pid_t tid, int signal)
{
	static bool warned;
	struct user_regs_struct registers;

	if (!warned && signal && read_registers(tid, &registers) &&
	    (long long)registers.regs[0] == -EINTR && is_ignored(tid, signal)) {
		warned = true;
		log_warning("an ignored signal made a call such as epoll_wait fail with EINTR in "
			    "thread %d, as it does under any tracer on arm64; if the program does "
			    "not retry, use --engine preload",
			    tid);
	}
}
#else
void tracee_undo_interruption(pid_t tid, int signal)
{
	enum {
		ERESTARTNOHAND = 514
	}; // restart, unless a handler runs first
	struct user_regs_struct registers;

	if (read_registers(tid, &registers) && (long long)registers.orig_rax >= 0 &&
	    (long long)registers.rax == -EINTR && registers.orig_rax != SYS_close &&
	    (!signal || is_ignored(tid, signal)))
		ptrace(PTRACE_POKEUSER, tid, offsetof(struct user, regs.rax),
		       (long)-ERESTARTNOHAND);
}
#endif
