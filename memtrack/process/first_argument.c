#include "process/first_argument.h"

#include "process/registers.h"

#ifdef __aarch64__
// A signal is blocked while its handler runs. No new handler starts without the tracer's leave.
uint64_t first_argument_prepare(pid_t tid)
{
	AUTO_FREE char *status = proc_read(tid, "status", NULL);

	return proc_field(status, "SigBlk", 16) & proc_field(status, "SigCgt", 16);
}

static void set_call_number(pid_t tid, int number)
{
	ptrace(PTRACE_SETREGSET, tid, NT_ARM_SYSTEM_CALL, &(struct iovec){&number, sizeof(number)});
}

// The kernel still has the argument of the thread's last call. It has forgotten that call's number
// by now, and shows the argument again once it is given a number.
static struct sleep last_call_of(pid_t tid)
{
	set_call_number(tid, 0);

	struct sleep last = sleep_of(tid);

	set_call_number(tid, -1);
	return last;
}

void first_argument_recover(struct stop *stop, const struct sleep *sleep, uint64_t prepared)
{
	const struct sleep last = last_call_of(stop->tid);
	bool was_asleep_there = sleep->is_in_call && sleep->pc == last.pc &&
				sleep->call.arguments[0] == last.call.arguments[0];
	uint64_t blocked = 0;

	ptrace(PTRACE_GETSIGMASK, stop->tid, sizeof(blocked), &blocked);
	if (!last.is_in_call || (!was_asleep_there && (prepared & ~blocked)))
		return;
	stop->first_argument = last.call.arguments[0];
	stop->first_argument_pc = last.pc;
}
#else
uint64_t first_argument_prepare(MAYBE_UNUSED pid_t tid)
{
	return 0;
}

void first_argument_recover(MAYBE_UNUSED struct stop *stop, MAYBE_UNUSED const struct sleep *sleep,
			    MAYBE_UNUSED uint64_t prepared)
{
}
#endif
