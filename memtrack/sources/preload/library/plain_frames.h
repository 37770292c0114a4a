// The fast lane of a stack walk. Nearly every call site has a rule that fits in a few bits, so the
// rule and its address share one word: a step is two dependent loads, and needs no lock.
#pragma once

#include "binary/unwind/step.h"
#include "sources/preload/library/known_stacks.h"
#include "sources/preload/library/system.h"

enum {
	PLAIN_INDEX_BITS = 16,
	PLAIN_RULE_BITS = 29,
	PLAIN_MAX_WORDS = 0xfff,
	PLAIN_MAX_SLOT = 0xff
};

// From the top: the rest of the address, whether the frame is based on the frame pointer, two slots
// below the CFA (the frame pointer's and the spare register's; 0 if not saved), and the CFA's
// offset.
static uint64_t plain_frames[1 << PLAIN_INDEX_BITS];

static inline uint64_t frame_hash(uint64_t hash, uint64_t frame)
{
	hash = (hash ^ frame) * 0xd6e8feb86659fd93ULL;
	return hash << 32 | hash >> 32;
}

// -1 if it does not fit.
static inline int plain_slot(const struct unwind_rule *rule, uint8_t saved, int32_t offset)
{
	if (saved == SAVED_NOWHERE)
		return 0;
	if (saved != SAVED_AT_CFA || offset >= 0 || offset % 8 || offset < -8 * PLAIN_MAX_SLOT ||
	    (rule->base == BASE_SP && -offset > rule->cfa_offset))
		return -1;
	return -offset / 8;
}

// For a frame that a walk has got past. A guessed rule does not hold at a thread's entry.
static inline void plain_frames_learn(uint64_t pc, const struct unwind_rule *rule)
{
#ifndef __aarch64__
	static const struct unwind_rule by_frame_pointer = {.kind = RULE_FRAME,
							    .base = BASE_FP,
							    .return_saved = SAVED_AT_CFA,
							    .fp_saved = SAVED_AT_CFA,
							    .cfa_offset = 16,
							    .return_offset = -8,
							    .fp_offset = -16};

	if (rule->kind == RULE_FRAME_POINTER)
		rule = &by_frame_pointer;
#endif

	int fp = plain_slot(rule, rule->fp_saved, rule->fp_offset);
	int link = plain_slot(rule, rule->return_saved, rule->return_offset);
#ifdef __aarch64__
	int spare = link > 0 ? link : -1;
#else
	int spare = link == 1 ? plain_slot(rule, rule->spare_saved, rule->spare_offset) : -1;
#endif

	if (rule->kind == RULE_FRAME && !rule->indirect && rule->base != BASE_SPARE && fp >= 0 &&
	    spare >= 0 && rule->cfa_offset > 0 && rule->cfa_offset % 8 == 0 &&
	    rule->cfa_offset / 8 <= PLAIN_MAX_WORDS)
		STORE(plain_frames[pc % (1 << PLAIN_INDEX_BITS)],
		      pc >> PLAIN_INDEX_BITS << PLAIN_RULE_BITS |
			      (uint64_t)(rule->base == BASE_FP) << 28 | (uint64_t)fp << 20 |
			      (uint64_t)spare << 12 | (uint64_t)rule->cfa_offset / 8);
}

// A thread learns only addresses that are on its stack, so none can come back from unloaded code.
static inline void plain_frames_forget(void)
{
	for (size_t i = 0; i < 1 << PLAIN_INDEX_BITS; i++)
		if (LOAD(plain_frames[i]))
			STORE(plain_frames[i], 0);
}

// A program that works between its calls pushes the table out of the nearest cache, and a walk
// would wait for each entry in turn. It mostly needs those of the last walk.
static inline void plain_frames_prefetch(const uint64_t *frames, size_t count)
{
	for (size_t i = 0; i < count; i++)
		__builtin_prefetch(&plain_frames[frames[i] % (1 << PLAIN_INDEX_BITS)]);
}

// A walk that has only plain frames all the way, as most have. It needs no spare register.
struct whole_walk {
	uint64_t pc, hash;
	uint16_t *slots; // where the words that mattered were; see known_stacks.h
	size_t slot_count;
};

UNWIND_INLINE uint64_t read_slot(struct whole_walk *walk, const struct caller *caller,
				 const uint64_t *word)
{
	if (walk->slots && walk->slot_count < LAYOUT_SLOTS)
		walk->slots[walk->slot_count] = (uint16_t)(word - (const uint64_t *)caller);
	walk->slot_count++;
	return *word;
}

// Appends the frames below `limit` at `frames`, and returns the new end; NULL if one is not plain.
// `walk->pc` becomes the return address that lies just below the limit.
UNWIND_INLINE uint64_t *plain_frames_walk_whole(struct whole_walk *walk,
						const struct caller *caller, const uint64_t *limit,
						uint64_t *frames, const uint64_t *end)
{
	const uint64_t *sp = (const uint64_t *)(caller + 1), *fp = &caller->fp;

	do {
		uint64_t entry = __atomic_load_n(&plain_frames[walk->pc % (1 << PLAIN_INDEX_BITS)],
						 __ATOMIC_RELAXED);
		uint64_t tag = walk->pc >> PLAIN_INDEX_BITS << 1;
		size_t fp_slot = entry >> 20 & PLAIN_MAX_SLOT,
		       spare_slot = entry >> 12 & PLAIN_MAX_SLOT;
		const uint64_t *cfa = sp + (entry & PLAIN_MAX_WORDS);

		if (unlikely(entry >> (PLAIN_RULE_BITS - 1) != tag)) {
			cfa = (const uint64_t *)read_slot(walk, caller, fp) +
			      (entry & PLAIN_MAX_WORDS);
			if (entry >> (PLAIN_RULE_BITS - 1) != tag + 1 || *fp % 8 ||
			    cfa < sp + fp_slot || cfa < sp + spare_slot)
				return NULL;
		}
		if (cfa <= sp || cfa > limit || frames == end)
			return NULL;
		*frames++ = walk->pc;
		walk->hash = frame_hash(walk->hash, walk->pc);
		fp = fp_slot ? cfa - fp_slot : fp;
		sp = cfa;
#ifdef __aarch64__
		walk->pc = unwind_strip_signature(read_slot(walk, caller, cfa - spare_slot));
#else
		walk->pc = read_slot(walk, caller, cfa - 1);
#endif
	} while (sp != limit);
	return frames;
}

// Steps from a return address for as long as frames are plain and lie below `limit`, up to which
// the stack must be readable. Appends them at `frames`, and returns the new end.
static inline uint64_t *plain_frames_walk(struct unwind_registers *registers, uintptr_t limit,
					  uint64_t *frames, const uint64_t *end, uint64_t *hash)
{
	const uint64_t *sp = (const uint64_t *)registers->sp;
	const uint64_t *fp = &registers->fp, *spare = &registers->spare;
	uint64_t pc = registers->pc, mixed = *hash;

	for (; frames < end; frames++) {
		uint64_t entry = __atomic_load_n(&plain_frames[pc % (1 << PLAIN_INDEX_BITS)],
						 __ATOMIC_RELAXED);
		size_t fp_slot = entry >> 20 & PLAIN_MAX_SLOT,
		       spare_slot = entry >> 12 & PLAIN_MAX_SLOT;
		const uint64_t *cfa = sp + (entry & PLAIN_MAX_WORDS);

		if (entry >> PLAIN_RULE_BITS != pc >> PLAIN_INDEX_BITS || !entry)
			break;
		if (entry >> 28 & 1) {
			cfa = (const uint64_t *)*fp + (entry & PLAIN_MAX_WORDS);
			if (*fp % 8 || cfa <= sp || cfa < sp + fp_slot || cfa < sp + spare_slot)
				break;
		}
		if ((uintptr_t)cfa > limit)
			break;
		*frames = pc;
		mixed = frame_hash(mixed, pc);
		fp = fp_slot ? cfa - fp_slot : fp;
		spare = spare_slot ? cfa - spare_slot : spare;
#ifdef __aarch64__
		pc = unwind_strip_signature(*spare);
#else
		pc = cfa[-1];
#endif
		sp = cfa;
	}
	*hash = mixed;
	*registers = (struct unwind_registers){pc, (uintptr_t)sp, *fp, *spare,
					       .at_return_address = true};
	return frames;
}
