// usage: churn PAIRS [THREADS]
//
// Allocates and frees blocks of varied sizes from 1,024 distinct stacks, 10 to 17 frames deep
// counted from the program's entry. Built with CHURN_NEW, it calls C++'s operators instead.
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef CHURN_NEW
void *allocate(size_t size) __asm__("_Znwm");
void release(void *block) __asm__("_ZdlPv");
#else
#define allocate malloc
#define release free
#endif

enum {
	PATHS = 1024,
	MIN_STEPS = 5,
	LIVE_BLOCKS = 256,
	MAX_THREADS = 64,
};

typedef void *step_function(unsigned path, unsigned steps_left, size_t size);
static step_function *const steps[4];

// Two bits of the path choose each next frame. The asm keeps the call from becoming a jump, and
// the four functions from being merged.
#define DEFINE_STEP(name, tag)                                                                     \
	static __attribute__((noinline)) void *name(unsigned path, unsigned steps_left,            \
						    size_t size)                                   \
	{                                                                                          \
		void *block = steps_left == 1 ? allocate(size)                                     \
					      : steps[path & 3](path >> 2, steps_left - 1, size);  \
		__asm__ volatile("" : "+r"(block) : "r"(tag));                                     \
		return block;                                                                      \
	}
DEFINE_STEP(parse, 1)
DEFINE_STEP(plan, 2)
DEFINE_STEP(execute, 3)
DEFINE_STEP(render, 4)
static step_function *const steps[4] = {parse, plan, execute, render};

static __attribute__((noinline)) void *churn(void *pairs)
{
	void *live[LIVE_BLOCKS] = {0};
	uint64_t random = 1;

	for (long i = 0; i < *(const long *)pairs; i++) {
		random = random * 6364136223846793005U + 1442695040888963407U;
		unsigned path = (random >> 33) % PATHS;
		// Four sizes for each stack, from 8 bytes to 2 KiB. With many more pairs of size
		// and stack, heaptrack 1.4 runs out of memory, and could not be compared.
		unsigned choice = random >> 62;
		size_t size = 8 + (path * 16 + choice) * 2654435761U / 256 % (32U << choice * 2);
		void **slot = &live[i % LIVE_BLOCKS];

		if (*slot)
			release(*slot);
		*slot = steps[path & 3](path >> 2, MIN_STEPS + path % 8, size);
		if (!*slot)
			abort();
	}
	for (int i = 0; i < LIVE_BLOCKS; i++)
		if (live[i])
			release(live[i]);
	return NULL;
}

int main(int argc, char **argv)
{
	long pairs = argc > 1 ? strtol(argv[1], NULL, 10) : 0;
	long thread_count = argc > 2 ? strtol(argv[2], NULL, 10) : 1;
	pthread_t threads[MAX_THREADS];

	if (pairs < 1 || thread_count < 1 || thread_count > MAX_THREADS) {
		fprintf(stderr, "usage: %s PAIRS [THREADS, at most %d]\n", argv[0], MAX_THREADS);
		return 2;
	}
	pairs /= thread_count;
	for (long i = 1; i < thread_count; i++)
		if (pthread_create(&threads[i], NULL, churn, &pairs))
			abort();
	churn(&pairs);
	for (long i = 1; i < thread_count; i++)
		pthread_join(threads[i], NULL);
	return 0;
}
