// What the threads of a stopped process hold: their registers, and the live parts of their stacks.
#pragma once

#include "inspect/survey.h"

struct stopped_threads {
	tid_list tids;     // each is in a ptrace stop of the calling thread
	pid_t exiting_tid; // the one that has called _exit, or 0
	bool lacks_some;   // others have gone without their registers being seen
};

struct thread_roots {
	address_list registers;
	range_set dead; // stack memory that no live frame is in
	range_set live; // stack memory that one is in, although it is memtrack's
};

// False if a thread's registers cannot be read.
bool thread_roots_find(struct thread_roots *roots, const struct survey *survey,
		       const struct stopped_threads *threads);
void thread_roots_free(struct thread_roots *roots);
