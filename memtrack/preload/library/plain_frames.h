// The fast lane of a stack walk. Nearly every call site has a rule that fits in a few bits, so the
// rule and its address share one word: a step is two dependent loads, and needs no lock.
#pragma once

#include "preload/library/system.h"
#include "unwind/step.h"

enum {
	PLAIN_INDEX_BITS = 13,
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

static inline void plain_frames_learn(uint64_t pc, const struct unwind_rule *rule)
{
	int fp = plain_slot(rule, rule->fp_saved, rule->fp_offset);
	int link = plain_slot(rule, rule->return_saved, rule->return_offset);
#ifdef __aarch64__
	int spare = link > 0 ? link : -1;
#else
	int spare = link == 1 ? plain_slot(rule, rule->spare_saved, rule->spare_offset) : -1;
#endif

	if (rule->kind == RULE_FRAME && !rule->guessed && !rule->indirect &&
	    rule->base != BASE_SPARE && fp >= 0 && spare >= 0 && rule->cfa_offset > 0 &&
	    rule->cfa_offset % 8 == 0 && rule->cfa_offset / 8 <= PLAIN_MAX_WORDS)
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

// Most stacks of optimised code need only the stack pointer, which halves the work of a step.
// Appends the frames below `limit` at `frames`, and returns the new end; NULL if one of them needs
// more.
// `*pc` becomes the return address that lies just below the limit.
static inline uint64_t *plain_frames_walk_by_sp(uint64_t *pc, const uint64_t *sp,
						const uint64_t *limit, uint64_t *frames,
						const uint64_t *end, uint64_t *hash)
{
	uint64_t at = *pc, mixed = *hash;

	do {
		uint64_t entry = __atomic_load_n(&plain_frames[at % (1 << PLAIN_INDEX_BITS)],
						 __ATOMIC_RELAXED);

		sp += entry & PLAIN_MAX_WORDS;
		if (entry >> (PLAIN_RULE_BITS - 1) != at >> PLAIN_INDEX_BITS << 1 || sp > limit ||
		    frames == end)
			return NULL;
		*frames++ = at;
		mixed = frame_hash(mixed, at);
#ifdef __aarch64__
		at = unwind_strip_signature(*(sp - (entry >> 12 & PLAIN_MAX_SLOT)));
#else
		at = sp[-1];
#endif
	} while (sp != limit);
	*pc = at;
	*hash = mixed;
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
