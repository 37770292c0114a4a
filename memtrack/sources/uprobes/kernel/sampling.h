// With --sample, a block of s bytes is recorded with probability 1 - exp(-s / interval), as if each
// of its bytes had the same small chance. Numbers here are fractions of SAMPLE_ONE.
#pragma once

#include "sources/uprobes/kernel/threads.h"
#include "util/splitmix.h"

enum {
	CERTAIN_INTERVALS = 32,
	HALVINGS = 10
};

static __always_inline __u64 multiply_fractions(__u64 a, __u64 b)
{
	return (a >> 17) * (b >> 17) >> 14;
}

// The chance for a small part of the block comes from the series. Two parts, each with chance p,
// have 2p - p^2 together.
static __always_inline __u64 chance_of(__u64 size)
{
	__u64 x = size * settings.sample_rate >> HALVINGS, square = multiply_fractions(x, x);
	__u64 chance = x - square / 2 + multiply_fractions(square, x) / 6;

	for (int i = 0; i < HALVINGS; i++)
		chance = 2 * chance - multiply_fractions(chance, chance);
	return chance;
}

static __always_inline __u64 random_fraction(struct thread_state *thread)
{
	return splitmix(thread->random += SPLITMIX_STEP) % SAMPLE_ONE;
}

// An empty block counts as one byte.
static __always_inline bool is_sampled(struct thread_state *thread, __u64 size)
{
	return size >= CERTAIN_INTERVALS * settings.sample_bytes ||
	       random_fraction(thread) < chance_of(size ?: 1);
}
