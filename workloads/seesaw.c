// usage: seesaw PAIRS
//
// Allocates and frees blocks of 4,096 different sizes, from two functions that call each other.
// The stacks are 10 to 17 frames deep, counted from the program's entry.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum {
	MIN_STEPS = 6,
	SIZES = 4096,
	LIVE_BLOCKS = 256
};

static void *down(unsigned steps_left, size_t size);

// The asm keeps a call from becoming a jump, and the two functions from being merged.
static __attribute__((noinline)) void *up(unsigned steps_left, size_t size)
{
	void *block = steps_left == 1 ? malloc(size) : down(steps_left - 1, size);

	__asm__ volatile("" : "+r"(block) : "r"(1));
	return block;
}

static __attribute__((noinline)) void *down(unsigned steps_left, size_t size)
{
	void *block = steps_left == 1 ? malloc(size) : up(steps_left - 1, size);

	__asm__ volatile("" : "+r"(block) : "r"(2));
	return block;
}

int main(int argc, char **argv)
{
	long pairs = argc > 1 ? strtol(argv[1], NULL, 10) : 0;
	void *live[LIVE_BLOCKS] = {0};
	uint64_t random = 1;

	if (pairs < 1) {
		fprintf(stderr, "usage: %s PAIRS\n", argv[0]);
		return 2;
	}
	for (long i = 0; i < pairs; i++) {
		void **slot = &live[i % LIVE_BLOCKS];

		random = random * 6364136223846793005U + 1442695040888963407U;
		free(*slot);
		*slot = up(MIN_STEPS + (unsigned)(random >> 61), 1 + (random >> 33) % SIZES);
		if (!*slot)
			abort();
	}
	for (int i = 0; i < LIVE_BLOCKS; i++)
		free(live[i]);
	return 0;
}
