// Repeatable pseudo-random numbers for property tests (splitmix64).
#pragma once

#include <stdint.h>

static inline uint64_t seeded_next(uint64_t *state)
{
	uint64_t value = *state += 0x9e3779b97f4a7c15ULL;

	value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9ULL;
	value = (value ^ value >> 27) * 0x94d049bb133111ebULL;
	return value ^ value >> 31;
}

static inline uint32_t seeded_below(uint64_t *state, uint32_t limit)
{
	return (uint32_t)(seeded_next(state) % limit);
}
