// Recognises a stack that a ring has sent before, without walking it.
//
// A walk depends only on where it starts and on the words that it reads. So a ring remembers where
// those words were, for the last call from each place and depth, and a fingerprint of their values.
// If the same words give a known fingerprint, a walk would find the same stack.
#pragma once

#include "binary/unwind/step.h"
#include "sources/preload/library/entry.h"
#include "sources/preload/protocol.h"

enum {
	LAYOUT_BITS = 9,
	LAYOUT_SLOTS = 122,
	FINGERPRINT_BITS = 13,
};

// Positions are in words, from the struct caller.
struct stack_layout {
	uint64_t seed;  // a hash of `slots`
	uint16_t depth; // of the whole stack; every slot is less
	uint16_t count;
	uint16_t slots[LAYOUT_SLOTS];
};

struct known_stacks {
	struct stack_layout layouts[1 << LAYOUT_BITS];
	struct known_stack {
		uint64_t fingerprint, hash;
	} stacks[1 << FINGERPRINT_BITS];
};

_Static_assert(sizeof(struct known_stacks) <= KNOWN_STACKS_BYTES, "a large ring holds them");

static inline uint64_t mix_words(uint64_t first, uint64_t second)
{
	unsigned __int128 product = (unsigned __int128)first * (second ^ 0xd6e8feb86659fd93ULL);

	return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline struct stack_layout *layout_for(struct known_stacks *known,
					      const struct caller *caller)
{
	return &known->layouts[(caller->return_address + ((uintptr_t)caller << 24)) *
				       0x9e3779b97f4a7c15ULL >>
			       (64 - LAYOUT_BITS)];
}

// `generation` changes whenever code is unloaded.
static inline uint64_t fingerprint_of(const struct stack_layout *layout,
				      const struct caller *caller, uint64_t generation)
{
	const uint64_t *words = (const uint64_t *)caller;
	uint64_t print =
		mix_words((layout->seed + generation) ^ (uintptr_t)caller, caller->return_address);

	for (size_t i = 0; i < layout->count; i += 2)
		print = mix_words(print ^ words[layout->slots[i]], words[layout->slots[i + 1]]);
	return print;
}

static inline struct known_stack *known_stack_for(struct known_stacks *known, uint64_t fingerprint)
{
	return &known->stacks[fingerprint >> (64 - FINGERPRINT_BITS)];
}

// Completes a layout whose first `count` slots a walk has filled. False if it does not fit.
static inline bool layout_finish(struct stack_layout *layout, size_t count, size_t depth)
{
	if (count > LAYOUT_SLOTS || depth > UINT16_MAX)
		return false;
	if (count % 2)
		layout->slots[count] = layout->slots[count - 1];
	layout->seed = 0x9e3779b97f4a7c15ULL;
	for (size_t i = 0; i < count; i += 2)
		layout->seed = mix_words(layout->seed ^ layout->slots[i], layout->slots[i + 1]);
	layout->count = (uint16_t)count;
	layout->depth = (uint16_t)depth;
	return true;
}
