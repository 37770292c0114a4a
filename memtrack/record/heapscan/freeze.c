// The threads are stopped with ptrace, from a thread made for the purpose. It looks at each stop
// without consuming it. When that thread ends, the kernel resumes every stopped thread with the
// signal that it was about to get, and the process's real parent misses no wait status.
#include "record/heapscan/freeze.h"

#include <pthread.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "process/interruption.h"

#define STOP_WAIT_NS (10 * NS_PER_SECOND)

struct freezer {
	pid_t pid;
	void (*work)(void *context, struct stopped_threads *threads);
	void *context;
	struct map seen;
	struct stopped_threads stopped;
	const char *problem;
};

// "NUMBER ARGUMENT... SP PC", if the thread sleeps in a system call.
static struct stop describe_before_stop(pid_t tid)
{
	AUTO_FREE char *text = proc_read(tid, "syscall", NULL);
	struct stop stop = {.tid = tid};

	if (text && *text != '-' && strchr(text, ' ')) {
		stop.first_argument = strtoull(strchr(text, ' '), NULL, 16);
		stop.first_argument_pc = strtoull(strrchr(text, ' '), NULL, 16);
	}
	return stop;
}

// Returns the stop's status, or 0 if the thread has ended or will not stop.
static int await_stop(pid_t tid)
{
	for (uint64_t start_ns = monotonic_ns(); monotonic_ns() - start_ns < STOP_WAIT_NS;
	     usleep(50)) {
		siginfo_t info = {0};

		if (waitid(P_PID, (id_t)tid, &info, WSTOPPED | WNOHANG | WNOWAIT | __WALL) ||
		    proc_thread_has_ended(tid))
			return 0;
		if (info.si_pid && info.si_code == CLD_TRAPPED)
			return info.si_status;
	}
	return 0;
}

static void stop_thread(struct freezer *freezer, pid_t tid)
{
	struct stop stop = describe_before_stop(tid);
	bool is_seized = !ptrace(PTRACE_SEIZE, tid, NULL, NULL);
	int status = is_seized && !ptrace(PTRACE_INTERRUPT, tid, NULL, NULL) ? await_stop(tid) : 0;

	if (status) {
		vec_push(&freezer->stopped.tids, tid);
		// Anything else is a stop for job control, which cuts calls short by itself.
		if (status < _NSIG || status == (PTRACE_EVENT_STOP << 8 | SIGTRAP))
			interruption_at_signal(&(struct interruption){0}, &stop,
					       status < _NSIG ? status : 0);
	} else if (proc_thread_has_ended(tid)) {
		return;
	} else if (is_seized) {
		freezer->problem = "one of its threads would not stop";
	} else {
		freezer->problem = proc_status_field(tid, "TracerPid")
					   ? "another program traces it; record it without that "
					     "debugger or tracer"
					   : "memtrack may not stop it with ptrace; use sudo, and "
					     "in a container "
					     "allow SYS_PTRACE";
	}
}

static void *trace(void *context)
{
	struct freezer *freezer = context;
	tid_list tids = {0};

	// A thread that is started meanwhile is found in the next round.
	for (size_t known = SIZE_MAX; TAKE(known, freezer->seen.count) != freezer->seen.count;) {
		proc_threads(freezer->pid, &tids);
		vec_for_each (tid, &tids)
			if (!freezer->problem && !map_slot(&freezer->seen, (uint64_t)*tid)->value++)
				stop_thread(freezer, *tid);
	}
	vec_free(&tids);
	if (!freezer->problem && !freezer->stopped.tids.count)
		freezer->problem = "it ended before it could be stopped";
	if (!freezer->problem)
		freezer->work(freezer->context, &freezer->stopped);
	return NULL;
}

const char *freeze_process(pid_t pid, void (*work)(void *context, struct stopped_threads *threads),
			   void *context)
{
	struct freezer freezer = {pid, work, context};
	pthread_t tracer;

	if (pthread_create(&tracer, NULL, trace, &freezer))
		freezer.problem = "memtrack cannot start a thread; check ulimit -u and ulimit -v";
	else
		pthread_join(tracer, NULL);
	map_free(&freezer.seen);
	vec_free(&freezer.stopped.tids);
	return freezer.problem;
}
