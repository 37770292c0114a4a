// usage: crowd THREADS
//
// Thread N allocates 100,000 + N bytes once all the threads exist.
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>

static pthread_barrier_t all_here;

static void *allocate(void *number)
{
	pthread_barrier_wait(&all_here);

	void *volatile block = malloc(100000 + (uintptr_t)number);

	free(block);
	return NULL;
}

int main(int argc, char **argv)
{
	unsigned int count = argc > 1 ? (unsigned int)strtoul(argv[1], NULL, 10) : 1;
	pthread_attr_t attributes;
	pthread_t thread;

	pthread_barrier_init(&all_here, NULL, count);
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, 256 << 10);
	for (uintptr_t i = 0; i < count; i++)
		if (pthread_create(&thread, &attributes, allocate, (void *)i))
			return 1;
	pthread_exit(NULL);
}
