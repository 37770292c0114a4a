#include <stdlib.h>

static __attribute__((noinline)) void *hidden(void)
{
	void *volatile block = malloc(7001);

	return block;
}

void *exported(void)
{
	void *volatile block = hidden();

	return block;
}
