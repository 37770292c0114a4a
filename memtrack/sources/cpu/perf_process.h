// A running `perf record`, attached to one process and its descendants, and its control FIFOs.
#pragma once

#include <sys/types.h>

#include "sources/cpu/options.h"
#include "util/vec.h"

struct perf_process {
	pid_t pid; // 0 once it has been reaped
	int wait_status;
	int commands, acks, log;
	bool is_deaf;         // it has ended, or has not answered in time
	VEC(char *) samplers; // the names of its sampling events
};

// Starts perf with sampling off, but following forks and mappings. It writes to `output`, in its
// pipe format. Reports a failure, with the fix, and returns false.
bool perf_process_start(struct perf_process *perf, const struct cpu_options *options, pid_t target,
			int output);
// Returns once the kernel has turned sampling on or off.
void perf_process_sample(struct perf_process *perf, bool on);
// Returns once everything that happened before the call is in the output.
void perf_process_flush(struct perf_process *perf);
// Ends perf if it still runs, and frees it. Reports and returns false if it had failed.
bool perf_process_stop(struct perf_process *perf);
