// Programs whose resident memory is known. Each writes every byte that it allocates.
//
//   footprint threads    keeps 20 MiB, runs a hundred busy threads, and prints its shared RSS
//   footprint early      the same, but frees the 20 MiB first
//   footprint spawn      keeps 64 MiB, and starts /bin/true in each way
//   footprint grow       after a line of input, gains 64 MiB in a second or so, and is killed
//   footprint spikes A B holds A MiB for a moment; then, after a line of input, B MiB
//   footprint sparse     reserves 16 TiB, and writes its first and last MiB
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB (1UL << 20)

enum {
	THREADS = 100
};

static void *volatile kept;
static pthread_barrier_t all;

static void keep(size_t size)
{
	kept = malloc(size);
	memset(kept, 1, size);
}

static void *churn(void *unused)
{
	for (int i = 0; i < 20000; i++) {
		void *volatile block = malloc(2000);

		free(block);
	}
	pthread_barrier_wait(&all);
	return unused;
}

static void run_threads(void)
{
	pthread_t threads[THREADS];
	FILE *status = fopen("/proc/self/status", "r");

	pthread_barrier_init(&all, NULL, THREADS);
	for (int i = 0; i < THREADS; i++)
		pthread_create(&threads[i], NULL, churn, NULL);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	for (char line[256]; fgets(line, sizeof(line), status);)
		if (!strncmp(line, "RssShmem:", 9))
			printf("%ld\n", strtol(line + 9, NULL, 10) << 10);
	fclose(status);
}

static void spawn(void)
{
	char *const direct[] = {"/bin/true", NULL}, *const twice[] = {"/usr/bin/env", "true", NULL};

	keep(64 * MIB);
	if (!fork())
		_exit(execv(*direct, direct));
	if (!fork())
		_exit(execv(*twice, twice));
	posix_spawn(NULL, *twice, NULL, NULL, twice, (char *const[]){NULL});
	while (wait(NULL) > 0)
		;
}

static void await_line(void)
{
	printf("started %d\n", getpid());
	fflush(stdout);
	getchar();
}

static void spike(const char *mebibytes)
{
	keep(strtoul(mebibytes, NULL, 10) * MIB);
	free(kept);
}

static void grow(void)
{
	await_line();
	for (int i = 0; i < 1024; i++) {
		keep(64 << 10);
		usleep(1000);
	}
	raise(SIGKILL);
}

static void reserve(void)
{
	size_t size = 16UL << 40;
	char *start =
		mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (start == MAP_FAILED || mprotect(start, size, PROT_READ | PROT_WRITE))
		exit(77);
	memset(start, 1, MIB);
	memset(start + size - MIB, 1, MIB);
	keep(1);
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "";

	if (!strcmp(mode, "spawn")) {
		spawn();
	} else if (!strcmp(mode, "grow")) {
		grow();
	} else if (!strcmp(mode, "spikes") && argc == 4) {
		spike(argv[2]);
		await_line();
		spike(argv[3]);
		await_line();
	} else if (!strcmp(mode, "sparse")) {
		reserve();
	} else {
		keep(20 * MIB);
		if (!strcmp(mode, "early"))
			free(kept);
		run_threads();
	}
	return 0;
}
