// Stops every thread of a running process for a moment, and lets them go on as if nothing had
// happened. memtrack is their tracer only meanwhile. If it dies then, the kernel lets them go.
#pragma once

#include "process/proc.h"
#include "process/registers.h"

struct stopped_thread {
	pid_t tid;
	registers registers;
	bool is_in_call;
	uint64_t call[CALL_WORDS];
	// If the stop has cut a transfer short: the bytes that it had moved. Otherwise 0.
	uint64_t transferred;
	uint64_t sleeping_pc; // where it was in that call just before the stop; arm64 needs this
};

struct stopped_process {
	pid_t pid;
	bool is_job_stopped; // by SIGSTOP or the like, which it stays
	VEC(struct stopped_thread) threads;
};

// Returns 0, or a negative errno with every thread let go.
int stop_process(struct stopped_process *process, pid_t pid);
void stop_release(struct stopped_process *process);

// Waits for a tracee's next stop, and gives its wait status. A signal on its way is passed on, and
// the thread continued with `request`. Returns 0 or a negative errno.
int stop_await(pid_t tid, int request, int *status);
