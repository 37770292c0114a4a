// One block of SIZE bytes, from an inlined function inside a static one. Built twice, with other
// values of NAME and SIZE, it gives a program two units.
#include <stdlib.h>

#ifndef NAME
#define NAME first
#define SIZE 7001
#endif

void *volatile NAME;

static inline __attribute__((always_inline)) void inner(int rounds)
{
	for (int i = 0; i < rounds; i++)
		NAME = malloc(SIZE);
}

static __attribute__((noinline)) void take(int rounds)
{
	inner(rounds);
	__asm__ volatile("");
}

static __attribute__((constructor)) void start(void)
{
	take(!NAME);
	__asm__ volatile("");
}
