#include "process/sleep.h"

#include <ctype.h>
#include <sched.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>

enum {
	PROCESSOR_FIELD = 39
};

// "running", "-1 SP PC", or "NUMBER ARGUMENT... SP PC".
struct sleep sleep_of(pid_t tid)
{
	AUTO_FREE char *text = proc_read(tid, "syscall", NULL);
	struct sleep sleep = {.is_in_call = text && isdigit((unsigned char)*text)};
	char *rest = text;

	if (!text || !strchr(text, ' '))
		return sleep;
	sleep.call.number = strtoull(rest, &rest, 10);
	for (int i = 0; sleep.is_in_call && i < SYSTEM_CALL_ARGUMENTS; i++)
		sleep.call.arguments[i] = strtoull(rest, &rest, 16);
	sleep.sp = strtoull(rest, &rest, 16);
	sleep.pc = strtoull(rest, NULL, 16);
	return sleep;
}

// In milliseconds, by the clock of the thread's processor; 0 if it is not known.
static double last_run_ms(pid_t tid)
{
	AUTO_FREE char *text = proc_read(tid, "sched", NULL);
	const char *line = text ? strstr(text, "\nse.exec_start") : NULL;

	return line && strchr(line, ':') ? strtod(strchr(line, ':') + 1, NULL) : 0;
}

// Each processor's clock has its own start, so the calling thread goes there to read it.
uint64_t sleep_start_ns(pid_t tid)
{
	double then_ms = last_run_ms(tid);
	cpu_set_t usual, theirs;
	uint64_t processor;

	CPU_ZERO(&theirs);
	if (!proc_stat_field(tid, PROCESSOR_FIELD, &processor) || processor >= CPU_SETSIZE)
		return 0;
	CPU_SET(processor, &theirs);
	if (!(then_ms > 0) || sched_getaffinity(0, sizeof(usual), &usual) ||
	    sched_setaffinity(0, sizeof(theirs), &theirs))
		return 0;
	// Asking for its own time brings a thread's record up to date.
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &(struct timespec){0});

	uint64_t now_ns = monotonic_ns();
	double asleep_ms = last_run_ms((pid_t)syscall(SYS_gettid)) - then_ms;

	sched_setaffinity(0, sizeof(usual), &usual);
	return asleep_ms > 0 ? now_ns - MIN(now_ns - 1, (uint64_t)(asleep_ms * NS_PER_MS)) : 0;
}
