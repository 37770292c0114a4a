// Allocates and spins under generated code, and prints its pid. Its perf map names that code:
//
//   generator late    as the program ends
//   generator stale   only in a file that seems to be from an earlier process
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define check(condition) ((condition) ? (void)0 : abort())
#include "../../../fixtures/stack/generated_code.h"

static void *volatile kept;

static void work(void)
{
	kept = malloc(7001);
	while (clock() < CLOCKS_PER_SEC / 5)
		for (volatile int i = 0; i < 100000; i++)
			;
}

int main(int argc, char **argv)
{
	generated_function *generated = generate();
	int is_late = argc > 1 && !strcmp(argv[1], "late");

	unlink(perf_map_path());
	if (!is_late) {
		write_perf_map(generated, "of_an_earlier_process");
		check(!utimensat(AT_FDCWD, perf_map_path(), (struct timespec[]){{1}, {1}}, 0));
	}
	generated(work);
	if (is_late)
		write_perf_map(generated, "named_at_exit");
	printf("%d\n", getpid());
}
