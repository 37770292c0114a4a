// Guesses each event's fields from the events before it, by imitating an allocator. The writer and
// the reader update it alike, so only wrong guesses are stored. Any change here is a new format.
#pragma once

#include "trace/format.h"

enum {
	PREDICTOR_SITES = 1 << 14,
	PREDICTOR_RECENT = 1 << 15,
	PREDICTOR_BINS = 1 << 12,
};

struct thread_id {
	uint32_t pid, tid;
};

// What happened the last time at a stack.
struct predicted_site {
	uint64_t size;
	uint32_t fn, sample_bytes;
	uint32_t next_stack;
};

struct recent_block {
	uint64_t addr;
	uint16_t bin;
	uint16_t next_freed;
};

// One size class of one thread.
struct predicted_bin {
	uint64_t last_addr;
	uint16_t last_freed; // heads a list through `recent`
};

struct predictor {
	uint64_t time_ns;
	uint64_t adjacent_addr, freed_addr;
	struct thread_id thread, previous_thread;
	uint32_t stack, free_fn;
	uint32_t newest; // in `recent`
	struct predicted_site sites[PREDICTOR_SITES];
	struct recent_block recent[PREDICTOR_RECENT];
	struct predicted_bin bins[PREDICTOR_BINS];
};

static inline struct predicted_site *predictor_site(struct predictor *predictor, uint32_t stack)
{
	return &predictor->sites[stack % PREDICTOR_SITES];
}

// The room that glibc takes for a block.
static inline uint64_t predictor_footprint(uint64_t size)
{
	return MAX((size + 23) & ~15ULL, 32);
}

static inline uint16_t predictor_bin(const struct predictor *predictor, uint64_t size)
{
	return (predictor_footprint(size) / 16 + predictor->thread.tid * 521ULL) % PREDICTOR_BINS;
}

static inline uint64_t predictor_freed_addr(const struct predictor *predictor, uint16_t bin)
{
	return predictor->recent[predictor->bins[bin].last_freed].addr;
}

// Turns an age in allocations into an index in `recent`, and an index into an age.
static inline uint32_t predictor_look_back(const struct predictor *predictor, uint64_t distance)
{
	return (predictor->newest - distance) % PREDICTOR_RECENT;
}

static inline void predictor_switch_thread(struct predictor *predictor, struct thread_id thread)
{
	predictor->previous_thread = predictor->thread;
	predictor->thread = thread;
}

static inline void predictor_allocated(struct predictor *predictor, uint64_t addr, uint64_t size,
				       uint16_t bin_index, enum address_source source)
{
	struct predicted_bin *bin = &predictor->bins[bin_index];

	if (source == ADDRESS_FREED)
		bin->last_freed = predictor->recent[bin->last_freed].next_freed;
	else
		predictor->adjacent_addr = addr + predictor_footprint(size);
	bin->last_addr = addr;
	predictor->newest = (predictor->newest + 1) % PREDICTOR_RECENT;
	predictor->recent[predictor->newest] = (struct recent_block){addr, bin_index, 0};
}

static inline void predictor_freed(struct predictor *predictor, uint32_t index)
{
	struct recent_block *block = &predictor->recent[index];

	block->next_freed = predictor->bins[block->bin].last_freed;
	predictor->bins[block->bin].last_freed = (uint16_t)index;
}
