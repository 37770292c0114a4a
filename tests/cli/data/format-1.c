// The program in each format-N.trace, recorded by `memtrack record --rss --mmap -- ./format-1`.
// It prints a digest of its own calls, which a reader of the trace must be able to reproduce.
// They are enough, and varied enough, to use every prediction that the format makes.
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void *blocks[64];
static uint64_t digest, state = 1;

static void note(uint64_t value)
{
	digest = digest * 1000003 + value;
}

static void replace(void **slot, size_t size)
{
	if (*slot) {
		note((uintptr_t)*slot);
		free(*slot);
	}
	*slot = size % 7 ? malloc(size) : calloc(1, size);
	note((uintptr_t)*slot);
	note(size);
}

static void *scatter(void *unused)
{
	for (int i = 0; i < 500; i++) {
		state = state * 6364136223846793005U + 1442695040888963407U;
		replace(&blocks[state >> 58], 1 + (state >> 33) % (i % 100 ? 3000 : 300000));
	}
	return unused;
}

int main(void)
{
	pthread_t thread;

	scatter(NULL);
	pthread_create(&thread, NULL, scatter, NULL);
	pthread_join(thread, NULL);
	for (int i = 0; i < 33000; i++)
		replace(&blocks[0], 24);
	scatter(NULL);
	if (!fork())
		_exit(7);
	wait(NULL);
	printf("%#lx\n", digest);
	return 0;
}
