// Borrows a stopped thread to make system calls, and to call functions, in its process.
//
// The thread runs a small stub, which ends by loading the thread's own registers and signal mask
// from a copy on its stack. So if its tracer dies, the thread finds its own way back.
#pragma once

#include "process/stop.h"

extern const uint8_t remote_stub[], remote_stub_end[];

struct remote {
	struct stopped_thread *thread;
	uint64_t stub; // where the process has a copy of it
	uint64_t frame, signal_mask;
	bool is_borrowed;
	// A function of the program's may change them, and on arm64 any system call may.
	struct iovec vectors;
	uintptr_t vector_set;
};

// `memory` is the process's /proc/PID/mem. Returns 0 or a negative errno, as the next two do.
int remote_begin(struct remote *remote, struct stopped_thread *thread, int memory, uint64_t stub);
long remote_system_call(struct remote *remote, const uint64_t call[CALL_WORDS]);
// `watch` sees each system call that the function is about to make. The function must use no
// vector register.
long remote_call(struct remote *remote, uint64_t function, const uint64_t arguments[3],
		 void (*watch)(void *context, const uint64_t *call), void *context);
// Leaves the thread stopped as it was.
void remote_end(struct remote *remote);
