// Does what each line of its input says, and answers with a number:
// `alloc SIZE`, `free INDEX`, `realloc INDEX`, `spin MILLISECONDS`, `start NAME` or `stop NAME`.
#include <errno.h>
#include <memtrack.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static void *volatile blocks[100];
static int block_count;

__attribute__((noinline)) int spin(long milliseconds)
{
	for (clock_t end = clock() + milliseconds * (CLOCKS_PER_SEC / 1000); clock() < end;)
		for (volatile int i = 0; i < 100000; i++)
			;
	return 0;
}

static int obey(const char *verb, const char *argument)
{
	long number = strtol(argument, NULL, 10);

	if (!strcmp(verb, "alloc")) {
		blocks[block_count] = malloc((size_t)number);
		return block_count++;
	}
	if (!strcmp(verb, "free"))
		free(blocks[number]);
	else if (!strcmp(verb, "realloc"))
		blocks[number] = realloc(blocks[number], 5000);
	else if (!strcmp(verb, "spin"))
		return spin(number);
	else {
		errno = EDOM;

		int result = strcmp(verb, "start") != 0 ? memtrack_region_stop(argument)
							: memtrack_region_start(argument);

		return errno == EDOM ? result : -2;
	}
	return 0;
}

int main(void)
{
	static char line[1 << 20], buffer[BUFSIZ];

	// Otherwise the first read allocates one, perhaps once a region has started.
	setvbuf(stdin, buffer, _IOFBF, sizeof(buffer));
	printf("%s\n", getenv("MEMTRACK_REGIONS") ?: "");
	while (!fflush(stdout) && fgets(line, sizeof(line), stdin)) {
		char *rest = line, *verb = strsep(&rest, " ");

		printf("%d\n", rest ? obey(verb, strsep(&rest, "\n")) : -3);
	}
	return 0;
}
