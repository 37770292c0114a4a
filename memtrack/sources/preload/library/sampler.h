// Poisson sampling by bytes. Each thread counts down a distance drawn from an exponential
// distribution, and the call that passes zero is sampled. So a block of size s is sampled with
// probability 1 - exp(-s / interval), whatever was allocated before it.
//
// A thread whose ring is filling up and cannot grow *thins* its samples: it doubles the interval
// again and again, and says so with each block, whose weight grows to match.
//
// The sampled blocks are kept in an exact table, behind a filter that trampolines test by
// themselves. Any thread, or a signal handler, may call these at any time: none takes a lock.
#pragma once

#include "sources/preload/library/session.h"

// `random` is the generator's state.
uint64_t sampler_draw(uint64_t *random, uint64_t interval);
bool sampler_passed_zero(struct thread *thread, uint64_t size);

// An empty block counts as one byte, so that it has a chance too.
static inline bool sampler_takes(struct thread *thread, uint64_t size)
{
	size += !size;
	if (unlikely(size > thread->countdown))
		return sampler_passed_zero(thread, size);
	thread->countdown -= size;
	return false;
}

// How many times the interval is doubled for the ring's next block, and whether a sampled block
// stays one then.
uint8_t sampler_thinning(const struct ring *ring);
bool sampler_survives(struct thread *thread, uint64_t size, uint8_t thinning);

// False if there is no memory for it.
bool sampler_remember(uint64_t block);
bool sampler_remove(uint64_t block);

// Returns whether the block was a sampled one.
static inline bool sampler_forget(uint64_t block)
{
	return unlikely(LOAD(session->filter[address_hash(block, FILTER_BITS)])) && block &&
	       sampler_remove(block);
}

// Only while no other thread runs.
void sampler_forget_blocks(void);
