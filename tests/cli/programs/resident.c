// resident MODE: uses memory in a way whose RSS is known, and then exits or is killed.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define FRAME static __attribute__((noinline))

enum {
	MIB = 1 << 20,
	PAIRS = 4096,
	SMALL = 32,
	LARGE = 16 << 10
};

static void *volatile kept[PAIRS], *volatile freed[PAIRS];

FRAME void reserve(void)
{
	kept[0] = malloc(200 * MIB);
}

FRAME void fill(void)
{
	kept[1] = memset(malloc(40 * MIB), 1, 40 * MIB);
}

FRAME void *pin(void)
{
	void *block = memset(malloc(SMALL), 1, SMALL);

	__asm__ volatile("" : : "r"(block) : "memory");
	return block;
}

// Each small block keeps glibc from giving back the large one beside it.
static void fragment(void)
{
	for (int i = 0; i < PAIRS; i++) {
		freed[i] = memset(malloc(LARGE), 1, LARGE);
		kept[i] = pin();
	}
	for (int i = 0; i < PAIRS; i++)
		free(freed[i]);
}

// Pages that are only read are no part of the RSS.
FRAME void map(void)
{
	volatile char *bytes =
		mmap(NULL, 60 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	madvise((void *)bytes, 60 * MIB, MADV_NOHUGEPAGE);
	for (size_t at = 0; at < 60 * MIB; at += 4096)
		if (at < 30 * MIB)
			bytes[at] = 1;
		else
			(void)bytes[at];
}

static void *use_stack(void *unused)
{
	char frame[4 * MIB];

	memset(frame, 1, sizeof(frame));
	__asm__ volatile("" : : "r"(frame) : "memory");
	puts("deep");
	fflush(stdout);
	pause();
	return unused;
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "";
	pthread_t thread;

	printf("started %d\n", getpid());
	fflush(stdout);
	getchar();
	if (!strcmp(mode, "fragment")) {
		fragment();
	} else if (!strcmp(mode, "map")) {
		map();
		pthread_create(&thread, NULL, use_stack, NULL);
	} else {
		reserve();
		fill();
	}
	if (strcmp(mode, "map") != 0)
		puts("ready");
	fflush(stdout);
	getchar();
	return 0;
}
