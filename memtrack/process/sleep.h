// What /proc tells of a thread's system call, without waking the thread.
#pragma once

#include "process/blocking_calls.h"
#include "process/proc.h"

struct sleep {
	uint64_t pc, sp; // 0 if the thread is running
	bool is_in_call;
	struct system_call call;
};

struct sleep sleep_of(pid_t tid);
// When the thread last ran, by monotonic_ns(); 0 if the kernel does not tell.
uint64_t sleep_start_ns(pid_t tid);
