#include "bpf/interruption.h"

#include <elf.h>
#include <errno.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>

#include "bpf/tracee.h"
#include "record/proc.h"

#define MAX_SIBLING_WAIT_NS (50 * NS_PER_MS)

enum disposition {
	IGNORED,
	HANDLED,
	STOPS_OR_KILLS
};

static bool is_ignored(const char *status, int signal)
{
	uint64_t bit = 1ULL << (signal - 1);

	return !(proc_field(status, "SigCgt", 16) & bit) &&
	       ((proc_field(status, "SigIgn", 16) & bit) || signal == SIGCHLD || signal == SIGURG ||
		signal == SIGWINCH);
}

static enum disposition disposition_of(pid_t tid, int signal)
{
	if (!signal)
		return IGNORED;

	AUTO_FREE char *status = proc_read(tid, "status", NULL);

	if (is_ignored(status, signal))
		return IGNORED;
	return proc_field(status, "SigCgt", 16) >> (signal - 1) & 1 ? HANDLED : STOPS_OR_KILLS;
}

static bool sibling_is_about_to_take(pid_t tid, int signal)
{
	tid_list siblings = {0};
	bool found = false;

	proc_threads(tid, &siblings);
	for (size_t i = 0; i < siblings.count && !found; i++) {
		AUTO_FREE char *status = proc_read(siblings.items[i], "status", NULL);

		found = status && strstr(status, "\nState:\tR") &&
			!(proc_field(status, "SigBlk", 16) >> (signal - 1) & 1);
	}
	vec_free(&siblings);
	return found;
}

static bool would_take_ignored_signal(pid_t tid)
{
	struct __ptrace_peeksiginfo_args request = {.flags = PTRACE_PEEKSIGINFO_SHARED, .nr = 1};

	if (ptrace(PTRACE_PEEKSIGINFO, tid, &request, &(siginfo_t){0}) <= 0)
		return false;

	AUTO_FREE char *status = proc_read(tid, "status", NULL);
	uint64_t pending = proc_field(status, "ShdPnd", 16) & ~proc_field(status, "SigBlk", 16);

	for (; pending; pending &= pending - 1)
		if (is_ignored(status, __builtin_ctzll(pending) + 1) &&
		    sibling_is_about_to_take(tid, __builtin_ctzll(pending) + 1))
			return true;
	return false;
}

// The wait has a limit, since the signal may have woken nobody but this thread.
void interruption_await_sibling(pid_t tid)
{
	uint64_t start_ns = monotonic_ns();

	while (would_take_ignored_signal(tid) && monotonic_ns() - start_ns < MAX_SIBLING_WAIT_NS)
		usleep(100);
}

#ifdef __aarch64__
enum {
	INSTRUCTION_SIZE = 4,
	CALL_NUMBER_REGISTER = 8
};

static bool is_system_call(pid_t tid, uint64_t address)
{
	const uint32_t svc = 0xd4000001;

	// Unlike a plain read, this also sees code that is mapped execute-only.
	return (uint32_t)ptrace(PTRACE_PEEKTEXT, tid, address, NULL) == svc;
}

// The call's result has replaced its first argument, but a BPF program has noted the original.
static bool restore_first_argument(const struct tables *tables, pid_t tid,
				   struct user_regs_struct *registers)
{
	struct stopped_call call;

	if (!tables_find_stopped_call(tables, tid, &call) || call.pc != registers->pc)
		return false;
	registers->regs[0] = call.first_argument;
	return true;
}

// The kernel has dealt with restarts before the stop, so the thread is moved back to the call here.
// A thread just back from a handler looks the same as one in a call, with an EINTR that is real.
// So a call that a handler has ever cut short is left alone: the program has to expect EINTR there.
void interruption_undo(struct interruptions *interruptions, const struct tables *tables, pid_t tid,
		       int signal)
{
	struct user_regs_struct registers;

	if (!tracee_registers(tid, &registers))
		return;

	uint64_t call = registers.regs[CALL_NUMBER_REGISTER];
	bool has_failed = (long long)registers.regs[0] == -EINTR &&
			  is_system_call(tid, registers.pc - INSTRUCTION_SIZE);

	if (call >= 64 * ARRAY_SIZE(interruptions->handled_calls) || call == SYS_close ||
	    !(has_failed || is_system_call(tid, registers.pc)))
		return;

	uint64_t *handled = &interruptions->handled_calls[call / 64], bit = 1ULL << call % 64;
	enum disposition disposition = disposition_of(tid, signal);
	uint64_t sleeps = proc_status_field(tid, "voluntary_ctxt_switches"); // a stop is one
	bool is_rewound = registers.pc == interruptions->rewound_pc &&
			  sleeps == interruptions->sleeps_when_rewound + 1;

	if (disposition == HANDLED)
		*handled |= bit;
	if (is_rewound && disposition == IGNORED) {
		interruptions->sleeps_when_rewound = sleeps;
		return;
	}
	if (is_rewound) {
		// This signal came with an ignored one, and does cut the call short.
		registers.pc += INSTRUCTION_SIZE;
		registers.regs[0] = (uint64_t)-EINTR;
	} else if (disposition == IGNORED && has_failed && !(*handled & bit) &&
		   restore_first_argument(tables, tid, &registers)) {
		registers.pc -= INSTRUCTION_SIZE;
		interruptions->rewound_pc = registers.pc;
		interruptions->sleeps_when_rewound = sleeps;
	} else {
		return;
	}
	ptrace(PTRACE_SETREGSET, tid, NT_PRSTATUS, &(struct iovec){&registers, sizeof(registers)});
}
#else
void interruption_undo(struct interruptions *interruptions MAYBE_UNUSED,
		       const struct tables *tables MAYBE_UNUSED, pid_t tid, int signal)
{
	enum {
		ERESTARTNOHAND = 514
	}; // restart, unless a handler runs first
	struct user_regs_struct registers;

	if (tracee_registers(tid, &registers) && (long long)registers.orig_rax >= 0 &&
	    (long long)registers.rax == -EINTR && registers.orig_rax != SYS_close &&
	    disposition_of(tid, signal) == IGNORED)
		ptrace(PTRACE_POKEUSER, tid, offsetof(struct user, regs.rax),
		       (long)-ERESTARTNOHAND);
}
#endif
