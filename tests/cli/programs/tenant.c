// A service that does what each line of its input says, and answers "done". Given arguments, it
// takes those for its lines.
//
//   settings N   allocates N MiB once, and keeps it
//   leak N       keeps N more blocks of 64 KiB
//   spike N      holds N MiB for a moment
//   work N       serves N requests, which replace the entries of a cache
//   children N   has N children, one after the other, that each leak 1,000 bytes
//   stacks N     allocates and frees a block at each of N new stacks
//   swell N      leaks N MiB a second, for ever
//   fill N       writes N MiB to the file "cache", which then lies in the page cache
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define FRAME static __attribute__((noinline))

enum {
	MIB = 1 << 20,
	SESSION_BYTES = 64 << 10,
	CACHE_ENTRIES = 256,
	STACK_BITS = 24,
};

static void *volatile kept;
static void *cache[CACHE_ENTRIES];

FRAME void load_settings(long mebibytes)
{
	kept = malloc((size_t)mebibytes * MIB);
}

FRAME void remember_session(void)
{
	char *session = malloc(SESSION_BYTES); // the leak

	kept = memset(session, 1, SESSION_BYTES);
}

FRAME void build_index(long mebibytes)
{
	kept = malloc((size_t)mebibytes * MIB);
	free(kept);
}

FRAME void cache_reply(unsigned long request)
{
	void **entry = &cache[request * 7 % CACHE_ENTRIES];

	*entry = realloc(*entry, 1000 + request * 37 % 9000);
}

FRAME void parse_request(unsigned long request)
{
	kept = malloc(100 + request % 5000);
	free(kept);
}

FRAME void run_child(void)
{
	if (!fork()) {
		kept = malloc(1000);
		exit(0);
	}
	wait(NULL);
}

// NOLINTNEXTLINE(misc-no-recursion): each path of calls is another stack
FRAME void descend(unsigned long path, int bits)
{
	if (!bits) {
		kept = malloc(MIB / 16);
		free(kept);
	} else if (path & 1) {
		descend(path >> 1, bits - 1);
		kept = NULL;
	} else {
		descend(path >> 1, bits - 1);
		kept = cache;
	}
}

FRAME void swell(long mebibytes_a_second)
{
	for (;;) {
		remember_session();
		usleep((useconds_t)(1000000L / (MIB / SESSION_BYTES) / mebibytes_a_second));
	}
}

static void fill_page_cache(long mebibytes)
{
	static const char page[4096];
	int fd = open("cache", O_WRONLY | O_CREAT | O_TRUNC, 0666);

	for (long i = 0; i < mebibytes * MIB / (long)sizeof(page); i++)
		if (write(fd, page, sizeof(page)) < 0)
			exit(1);
	close(fd);
}

static void obey(const char *line)
{
	static unsigned long requests, paths;
	long count = strtol(line + strcspn(line, " "), NULL, 10);

	if (strstr(line, "settings"))
		load_settings(count);
	if (strstr(line, "spike"))
		build_index(count);
	if (strstr(line, "swell"))
		swell(count);
	if (strstr(line, "fill"))
		fill_page_cache(count);
	for (long i = 0; i < count; i++) {
		if (strstr(line, "leak"))
			remember_session();
		if (strstr(line, "children"))
			run_child();
		if (strstr(line, "stacks"))
			descend(paths++, STACK_BITS);
		if (strstr(line, "work")) {
			parse_request(requests);
			cache_reply(requests++);
		}
	}
}

int main(int argc, char **argv)
{
	static char input[4096];

	for (int i = 1; i < argc; i++)
		obey(argv[i]);
	// Without stdio, a child's exit has no buffer to flush and no position to restore.
	while (argc == 1 && read(STDIN_FILENO, input, sizeof(input) - 1) > 0) {
		obey(input);
		memset(input, 0, sizeof(input));
		if (write(STDOUT_FILENO, "done\n", 5) < 0)
			return 1;
	}
	return 0;
}
