// Unwinds another process's stack, from a copy of it or from the memory of a stopped thread.
#pragma once

#include "binary/unwind/step.h"
#include "record/stacks.h"

struct stack_sample {
	struct space *space;
	pid_t tid;
	struct unwind_registers registers;
	uint64_t stack_top;  // of the thread's own stack; 0 if unknown
	const uint8_t *copy; // of the memory from the stack pointer up
	size_t copy_size;
	bool thread_is_held; // what the copy lacks may be read from the thread
	uint64_t
		first_return; // if not 0, the frames before this return address are the allocator's
	size_t skipped_frames;
	// The real return addresses behind return probes' trampolines, innermost first.
	const uint64_t *hijacked;
	size_t hijacked_count;
};

// Where the frames of a recent walk ended. The next walk of that thread mostly reads the same
// places.
struct frame_ends {
	size_t count;
	uint64_t addresses[256];
};

struct walk {
	uint32_t max_frames;
	struct frame_ends recent[16]; // by thread id
	VEC(struct code_point *) points;
	uint64_t entry_sp; // if the last walk reached a thread's entry, its stack pointer there
};

// Returns the stack's id, as stacks_intern() does. The frames of memtrack's library are left out.
uint32_t walk_stack(struct walk *walk, struct stacks *stacks, const struct stack_sample *sample);
bool walk_meets_own_code(struct walk *walk, const struct stacks *stacks,
			 const struct stack_sample *sample);
