// Turns the frames of a stack into the trace's id for it, naming each address the first time.
//
// A runtime may buffer its jitdump file (Python does), so that a name arrives after the stacks
// that need it. Such a stack gets a provisional id, which is settled before its event is written.
#pragma once

#include "record/space.h"
#include "trace/writer.h"

#define PROVISIONAL_ID (1U << 31)

struct stacks {
	struct trace_writer *writer;
	uint64_t batch; // see space.h; the engine advances it each time that it looks for events
	uint32_t unknown_jit_location;
	// Of the last stack that was interned.
	VEC(uint32_t) locations;
	bool was_cut;
	struct map by_hash; // of locations: one look-up, instead of one for each frame
	VEC(struct late_name {
		struct space *space;
		pid_t tid;
		uint64_t address;
		uint32_t location;
	})
	late_names;
	VEC(struct late_stack { uint32_t caller, location, stack; }) late_stacks;
	struct map late_name_ids, late_stack_ids;
};

// `points` are innermost first.
uint32_t stacks_intern(struct stacks *stacks, struct space *space, pid_t tid,
		       struct code_point *const *points, size_t count, bool cut);
// The stack of `location` called from the stack `caller`; either may be provisional.
uint32_t stacks_extend(struct stacks *stacks, uint32_t caller, uint32_t location);
// Replaces a provisional id if its names have come; with `force`, whether or not they have.
bool stacks_settle(struct stacks *stacks, uint32_t *stack, bool force);
// Takes the last look for the names of a space that is about to go.
void stacks_forget_space(struct stacks *stacks, const struct space *space);
void stacks_free(struct stacks *stacks);
