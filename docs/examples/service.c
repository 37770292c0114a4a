// A service with two slow leaks, among memory that only looks like one: a large table made at
// start-up, a cache that fills and then evicts, and a buffer that is emptied now and then.
//
// usage: service TICKS    It prints "ready" once the cache is full. Each tick takes a millisecond.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define FRAME __attribute__((noinline))

enum {
	TABLE_ROWS = 2000,
	CACHE_ENTRIES = 8000,
	BATCH = 150,
};

static void *volatile table[TABLE_ROWS], *volatile cache[CACHE_ENTRIES], *volatile batch[BATCH];
static void *volatile lost;

static FRAME void load_table(void)
{
	for (int i = 0; i < TABLE_ROWS; i++)
		table[i] = malloc(16384);
}

static FRAME void cache_put(void)
{
	static unsigned next;
	unsigned slot = next++ % CACHE_ENTRIES;

	free(cache[slot]);
	cache[slot] = malloc(1024);
}

static FRAME void add_to_batch(long tick)
{
	for (int i = 0; i < BATCH && tick % BATCH == 0; i++)
		free(batch[i]);
	batch[tick % BATCH] = malloc(4096);
}

static FRAME void leak_session(void)
{
	lost = malloc(200);
}

static FRAME void leak_label(void)
{
	lost = malloc(48);
}

int main(int argc, char **argv)
{
	long ticks = argc > 1 ? atol(argv[1]) : 0;

	load_table();
	for (int i = 0; i < CACHE_ENTRIES; i++)
		cache_put();
	puts("ready");
	fflush(stdout);
	for (long tick = 0; tick < ticks; tick++) {
		cache_put();
		cache_put();
		add_to_batch(tick);
		if (tick % 10 == 0)
			leak_session();
		if (tick % 20 == 0)
			leak_label();
		nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
	}
	return 0;
}
