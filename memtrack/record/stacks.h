// Turns the frames of a stack into the trace's id for it, naming each address the first time.
//
// A runtime may buffer the names of its generated code (Python does) or write them at exit (the JVM
// does). Such an address is written without a name, and the trace is told the name when it comes.
#pragma once

#include "record/space.h"
#include "record/stack_sites.h"
#include "trace/writer.h"

struct stacks {
	struct trace_writer *writer;
	uint64_t batch; // see space.h; the engine advances it each time that it looks for events
	// Of the last stack that was interned.
	VEC(uint32_t) locations;
	bool was_cut;
	// The last stack that was new, from its outermost frame. The next shares most of its
	// frames.
	VEC(struct stack_step { uint32_t caller, location, stack; }) newest;
	uint32_t unknown_jit_location; // the latest one of generated code without a name
	struct map by_hash;            // of locations: one look-up, instead of one for each frame
	struct stack_sites sites;
};

// Each call makes a new id.
uint32_t stacks_add_location(struct stacks *stacks, const struct trace_location *location);
// `points` are innermost first.
uint32_t stacks_intern(struct stacks *stacks, struct space *space, pid_t tid,
		       struct code_point *const *points, size_t count, bool cut);
// The location of a point in a file's code.
uint32_t stacks_locate(struct stacks *stacks, struct code_point *point);
// The stack of `location` called from the stack `caller`.
uint32_t stacks_extend(struct stacks *stacks, uint32_t caller, uint32_t location);
// Takes the last look for the names of a space that is about to go.
void stacks_forget_space(struct stacks *stacks, struct space *space);
void stacks_free(struct stacks *stacks);
