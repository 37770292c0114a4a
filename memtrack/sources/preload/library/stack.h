// Unwinds the calling thread, with the same rules and steps as the recorder uses for BPF.
//
// A step by a known rule needs a few words of stack. Working a rule out needs kilobytes, which a
// coroutine may not have, so that is done on a stack of the library's own.
#pragma once

#include "sources/preload/library/known_stacks.h"
#include "sources/preload/library/rings.h"

struct walked_stack {
	uint64_t hash;
	uint32_t count; // of the frames, which are in the thread's ring
	bool cut;
};

struct walked_stack stack_walk(struct thread *thread, struct ring *ring,
			       const struct caller *caller, uint32_t max_frames);

// These two are for a ring that has `known_stacks`. The first gives the hash of a stack that is
// known there, or 0. The second walks, and fills in `learnt` if the stack could be recognised.
uint64_t stack_recognise(const struct thread *thread, struct ring *ring,
			 const struct caller *caller);
struct walked_stack stack_learn(struct thread *thread, struct ring *ring,
				const struct caller *caller, uint32_t max_frames,
				struct known_stack *learnt);

// How a call stands to the one that the thread has marked.
enum stack_relation {
	RELATION_INSIDE,
	RELATION_INSIDE_OTHER, // of a call that was left for another coroutine
	RELATION_HANDLER,      // a signal handler lies between them
	RELATION_APART,        // the marked call is not on this stack
	RELATION_UNKNOWN,
};

enum stack_relation stack_relation(struct thread *thread, struct ring *ring,
				   const struct caller *caller);
