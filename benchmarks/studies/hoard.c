// hoard COUNT: makes that many small blocks, and frees none.
#include <stdlib.h>

static void *volatile last;

int main(int argc, char **argv)
{
	for (long left = argc > 1 ? strtol(argv[1], NULL, 10) : 0; left > 0; left--)
		last = malloc(16);
	return 0;
}
