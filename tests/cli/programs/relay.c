// usage: relay PAIRS
//
// Three threads allocate and free blocks of 777 bytes: PAIRS, twice and three times as many. The
// first thread ends while they are at it.
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>

static atomic_long done;

static void *churn(void *pairs)
{
	for (uintptr_t i = 0; i < (uintptr_t)pairs; i++) {
		void *volatile block = malloc(777);

		free(block);
		done++;
	}
	return NULL;
}

int main(int argc, char **argv)
{
	uintptr_t pairs = argc > 1 ? strtoul(argv[1], NULL, 10) : 1000;
	pthread_t thread;

	for (uintptr_t i = 1; i <= 3; i++)
		if (pthread_create(&thread, NULL, churn, (void *)(i * pairs)))
			return 1;
	while (done < 100)
		sched_yield();
	pthread_exit(NULL);
}
