// What the threads of a stopped process hold: their registers, and the live parts of their stacks.
#pragma once

#include "record/heapscan/survey.h"

// How a process is ending. A zeroed one says nothing.
struct ending {
	pid_t tid; // the thread that has called _exit, or that a fatal signal has reached
	uint64_t signal_context;        // in the latter case, where its ucontext is
	void (*release)(void *context); // and how to let that thread go on
	void *context;
};

struct stopped_threads {
	tid_list tids; // each is in a ptrace stop of the calling thread
	struct ending ending;
	bool lacks_some;            // others have gone without their registers being seen
	address_list signal_stacks; // from a source that can ask the kernel
};

struct live_frame {
	uint64_t start, end, pc;
	const struct code_point *point;
	pid_t tid;
};

struct thread_roots {
	VEC(struct live_thread {
		pid_t tid;
		uint64_t pointer, sp;
		size_t first_register, register_count;
	})
	threads;
	VEC(struct live_frame) frames; // thread by thread, from the innermost
	address_list registers;
	range_set dead;  // stack memory that no live frame is in
	range_set live;  // memtrack's memory that one is in
	range_set spare; // what the thread library keeps of threads that are gone for good
};

// False if a thread's registers cannot be read.
bool thread_roots_find(struct thread_roots *roots, const struct survey *survey,
		       const struct stopped_threads *threads);
void thread_roots_free(struct thread_roots *roots);
