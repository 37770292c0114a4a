// Stands for an extension. The scripts load it with ctypes, so it needs none of Python's headers.
#include <pthread.h>
#include <stdlib.h>

void *take(size_t size)
{
	return malloc(size);
}

void call_back(void (*function)(void))
{
	function();
}

static void *run_thread(void *function)
{
	((void (*)(void))function)();
	return NULL;
}

void call_back_in_thread(void (*function)(void))
{
	pthread_t thread;

	if (pthread_create(&thread, NULL, run_thread, (void *)function) ||
	    pthread_join(thread, NULL))
		abort();
}

// Allocates while a word of the interpreter's holds a wrong value.
void take_damaged(size_t size, volatile size_t *word, size_t wrong)
{
	size_t right = *word;

	*word = wrong;
	free(malloc(size));
	*word = right;
}
