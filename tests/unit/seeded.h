// Repeatable pseudo-random numbers for property tests.
#pragma once

#include <stdint.h>

#include "util/splitmix.h"

static inline uint64_t seeded_next(uint64_t *state)
{
	return splitmix(*state += SPLITMIX_STEP);
}

static inline uint32_t seeded_below(uint64_t *state, uint32_t limit)
{
	return (uint32_t)(seeded_next(state) % limit);
}
