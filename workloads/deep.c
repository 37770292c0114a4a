// usage: deep PAIRS
//
// Allocates and frees from the bottom of 100 frames that hold 32 KiB of stack between them.
#include <stdio.h>
#include <stdlib.h>

enum {
	FRAMES = 100,
	// With its return address and saved registers, a frame takes about 328 bytes.
	LOCALS = 296,
	PAIRS_PER_DESCENT = 10,
};

static __attribute__((noinline)) void descend(int depth, long round)
{
	volatile char locals[LOCALS];

	locals[round % LOCALS] = (char)round;
	if (depth > 1) {
		descend(depth - 1, round);
	} else {
		for (size_t i = 0; i < PAIRS_PER_DESCENT; i++) {
			void *volatile block = malloc(16 + 24 * i);

			free(block);
		}
	}
	locals[0] = locals[round % LOCALS];
}

int main(int argc, char **argv)
{
	long pairs = argc == 2 ? strtol(argv[1], NULL, 10) : 0;

	if (pairs < 1) {
		fprintf(stderr, "usage: %s PAIRS\n", argv[0]);
		return 2;
	}
	for (long round = 0; round < pairs / PAIRS_PER_DESCENT; round++)
		descend(FRAMES, round);
	return 0;
}
