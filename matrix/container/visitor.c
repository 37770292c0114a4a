// The program that memtrack, on the host, records in a container. When it gets a line on stdin,
// main calls keep_blocks, which allocates three blocks of 70,001 bytes. One of them is freed.
#include <stdio.h>
#include <stdlib.h>

static void *volatile blocks[3];

static __attribute__((noinline)) void keep_blocks(void)
{
	for (int i = 0; i < 3; i++)
		blocks[i] = malloc(70001);
	free(blocks[1]);
}

int main(void)
{
	char line[16];

	puts("ready");
	fflush(stdout);
	if (!fgets(line, sizeof(line), stdin))
		return 1;
	keep_blocks();
	return 0;
}
