// Stands for a busy threaded server. Its threads allocate, compute, wait and write until stdin
// ends, and check their own results all the while. It then prints what went wrong.
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

enum {
	WORKERS = 3,
	SLOTS = 64,
	PIECE = 100000
};

static atomic_int is_ending, wrong_results, interrupted_waits, short_writes;
static int channel[2];

// The same work gives the same sum, unless a register or a block was disturbed.
static double work_once(void)
{
	unsigned char *blocks[SLOTS] = {0};
	size_t sizes[SLOTS] = {0};
	unsigned int seed = 1;
	double sum = 0;

	for (int i = 0; i < 2000; i++) {
		int slot = rand_r(&seed) % SLOTS;
		size_t size = (size_t)(rand_r(&seed) % 700 + 1);

		sum = sum * 0.999 + (blocks[slot] ? blocks[slot][sizes[slot] - 1] : 0);
		if (i % 3) {
			free(blocks[slot]);
			blocks[slot] = i % 2 ? malloc(size) : calloc(size, 1);
		} else {
			blocks[slot] = realloc(blocks[slot], size);
		}
		memset(blocks[slot], i, sizes[slot] = size);
	}
	for (int slot = 0; slot < SLOTS; slot++)
		free(blocks[slot]);
	return sum;
}

static void *work(void *unused)
{
	double expected = work_once();

	for (int round = 0; !is_ending; round++) {
		wrong_results += work_once() != expected;
		if (round % 4 == 0)
			interrupted_waits += nanosleep(&(struct timespec){0, 1000000}, NULL) != 0;
	}
	return unused;
}

static void *wait_for_nothing(void *unused)
{
	int poller = epoll_create1(0);

	while (!is_ending)
		interrupted_waits += epoll_wait(poller, &(struct epoll_event){0}, 1, 20) < 0;
	return unused;
}

static void *write_pattern(void *unused)
{
	static unsigned char pattern[2 * PIECE];

	for (size_t i = 0; i < sizeof(pattern); i++)
		pattern[i] = (unsigned char)(i % 250);
	while (!is_ending) {
		struct iovec pieces[] = {{pattern, PIECE}, {pattern + PIECE, PIECE}};
		ssize_t done = writev(channel[1], pieces, 2);

		short_writes += done != sizeof(pattern);
		while (done >= 0 && done < (ssize_t)sizeof(pattern))
			done += write(channel[1], pattern + done, sizeof(pattern) - (size_t)done);
	}
	close(channel[1]);
	return unused;
}

static void *read_pattern(void *unused)
{
	unsigned char bytes[30000];
	size_t position = 0;

	for (ssize_t got; (got = read(channel[0], bytes, sizeof(bytes))) > 0; usleep(2000))
		for (ssize_t i = 0; i < got; i++)
			wrong_results += bytes[i] != position++ % 250;
	return unused;
}

int main(void)
{
	void *(*const bodies[WORKERS + 3])(void *) = {
		work, work, work, write_pattern, read_pattern, wait_for_nothing};
	pthread_t threads[WORKERS + 3];

	if (pipe(channel))
		return 1;
	for (int i = 0; i < WORKERS + 3; i++)
		if (pthread_create(&threads[i], NULL, bodies[i], NULL))
			return 1;
	printf("started %d\n", getpid());
	fflush(stdout);
	while (getchar() != EOF)
		continue;
	is_ending = 1;
	for (int i = 0; i < WORKERS + 3; i++)
		pthread_join(threads[i], NULL);
	printf("%d wrong results\n%d interrupted waits, %d short writes\n", wrong_results,
	       interrupted_waits + ferror(stdin), short_writes);
}
