// The arithmetic of a sampled trace. Each byte that a program requests is picked with the same
// small chance, and a block is recorded if any of its bytes is picked.
#pragma once

#include <math.h>
#include <stdint.h>

// How many blocks of its size a recorded one stands for: the inverse of its chance of being picked.
// An empty block is sampled as if it had one byte. An interval of 0 is no sampling.
static inline double sample_weight(uint64_t size, uint64_t interval)
{
	return interval ? -1 / expm1(-(double)(size ?: 1) / (double)interval) : 1;
}
