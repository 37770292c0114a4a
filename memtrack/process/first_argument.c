#include "process/first_argument.h"

#include <string.h>

#include "process/registers.h"

#ifdef __aarch64__
enum {
	NO_CALL = -1,
	// The registers' place in a signal frame is this far below the stack pointer, at most.
	LARGEST_SIGNAL_FRAME = 16 << 10,
};

static bool lies_above_own_signal_frame(pid_t tid, const registers *now)
{
	AUTO_FREE char *below = xmalloc(LARGEST_SIGNAL_FRAME);
	size_t size = LARGEST_SIGNAL_FRAME;

	// The stack may end sooner.
	while (size && proc_read_memory(tid, now->sp - size, below, size) != size)
		size -= 512;
	return memmem(below, size, now, offsetof(registers, pstate));
}

// A thread that has just left a signal handler stands where that signal cut a call short, but its
// last call was rt_sigreturn. No handler can begin unseen in a seized thread, so this one was
// running already, and its end has either unblocked its signal or left its frame on this stack.
static bool is_back_from_handler(pid_t tid, const registers *now, const char *former_status)
{
	AUTO_FREE char *status = proc_read(tid, "status", NULL);

	return (proc_field(former_status, "SigBlk", 16) & proc_field(former_status, "SigCgt", 16) &
		~proc_field(status, "SigBlk", 16)) ||
	       lies_above_own_signal_frame(tid, now);
}

static void set_call_number(pid_t tid, int number)
{
	ptrace(PTRACE_SETREGSET, tid, NT_ARM_SYSTEM_CALL, &(struct iovec){&number, sizeof(number)});
}

void first_argument_recover(struct stop *stop, const struct sleep *sleep, const char *status)
{
	registers now;

	if (!tracee_registers(stop->tid, &now) ||
	    !tracee_has_system_call_at(stop->tid, now.pc - SYSTEM_CALL_SIZE) ||
	    ((sleep->pc != now.pc || sleep->sp != now.sp) &&
	     is_back_from_handler(stop->tid, &now, status)))
		return;
	// The kernel has forgotten the call's number, and /proc shows no arguments without one.
	set_call_number(stop->tid, (int)now.regs[CALL_NUMBER_REGISTER]);

	struct sleep shown = sleep_of(stop->tid);

	set_call_number(stop->tid, NO_CALL);
	stop->first_argument = shown.call.arguments[0];
	stop->first_argument_pc = shown.is_in_call ? now.pc : 0;
}
#else
void first_argument_recover(MAYBE_UNUSED struct stop *stop, MAYBE_UNUSED const struct sleep *sleep,
			    MAYBE_UNUSED const char *status)
{
}
#endif
