// Unwinds the calling thread, with the same rules and steps as the recorder uses for BPF.
#pragma once

#include "preload/library/session.h"
#include "preload/library/stubs.h"

struct walked_stack {
	uint64_t hash;
	uint32_t count; // of the frames, which are in the thread's ring
	bool cut;
};

struct walked_stack stack_walk(struct thread *thread, const struct caller *caller);
