// SplitMix64. BPF programs use this too, so it includes nothing.
#pragma once

#define SPLITMIX_STEP 0x9e3779b97f4a7c15ULL

// The random number that belongs to a state. Add SPLITMIX_STEP to get the next state.
static inline __attribute__((always_inline)) unsigned long long splitmix(unsigned long long state)
{
	state = (state ^ state >> 30) * 0xbf58476d1ce4e5b9ULL;
	state = (state ^ state >> 27) * 0x94d049bb133111ebULL;
	return state ^ state >> 31;
}
