// Keeps track of the sampled processes and their mapped code, from perf's records.
//
// The records are read a moment after they were written, so a process may be gone from /proc by
// then.
#pragma once

#include "record/lifecycle.h"
#include "sources/cpu/perf_record.h"

// What this source keeps for a process: its PART_CPU.
struct task {
	pid_t pid;
	unsigned int threads;
	struct space *space; // the table's
	uint64_t stack_top;  // of its first thread, or 0
	bool generates_code;
	uint64_t names_sought_in; // a batch
};

struct tasks {
	struct recording *recording;
	struct map known_pids;    // of all the processes so far
	bool command_has_started; // until then it is still a copy of memtrack
	uint64_t last_exit_ns;
	time_t start_time;
};

// Takes a fork, an exec, a mapping or an exit. The command's own exit is left to the caller.
void tasks_apply(struct tasks *tasks, const struct perf_record *record);
// A process whose fork was lost is made up from /proc.
struct task *tasks_get(struct tasks *tasks, pid_t pid);
// Finds the JIT names of a process that has already ended, which its space cannot do alone.
void tasks_seek_names(const struct tasks *tasks, struct task *task);
// Call this before the table hears that the process's program has gone.
void tasks_remove(struct tasks *tasks, pid_t pid);
void tasks_free(struct tasks *tasks);
