// Allocators that take their memory from mmap, under the names that real ones have. For each line
// of its input, it takes that many blocks of 1000 bytes with TAKE and gives the first back with
// GIVE. It says "started" first, as worker.c does.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define APART __attribute__((noipa))
#define INLINED static inline __attribute__((always_inline))

enum {
	CHUNK = 64 << 10
};

static char *next, *end;
static volatile unsigned long freed;

APART void *private_je_malloc_default(size_t size)
{
	next = mmap(NULL, CHUNK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	end = next + CHUNK;
	next += size;
	return next - size;
}

APART void private_je_free_default(void *block)
{
	freed += block != NULL;
}

INLINED void *fast_malloc(size_t size)
{
	if ((size_t)(end - next) < size)
		return private_je_malloc_default(size);
	next += size;
	return next - size;
}

INLINED void fast_free(void *block)
{
	if (++freed % 64 == 1)
		private_je_free_default(block);
}

#ifdef REDIS
APART size_t zmalloc_used_memory(void)
{
	return freed;
}
#endif

#ifdef SIGN
APART void SIGN(void *block)
{
	freed += block != NULL;
}
#endif

APART void *TAKE(size_t size)
{
	return fast_malloc(size);
}

APART void GIVE(void *block)
{
	fast_free(block);
}

int main(void)
{
	static char buffer[BUFSIZ];

	setvbuf(stdout, NULL, _IONBF, 0);
	setvbuf(stdin, buffer, _IOFBF, sizeof(buffer));
	printf("started %d\n", getpid());
	for (char line[64]; fgets(line, sizeof(line), stdin);) {
		void *first = TAKE(1000);

		for (long i = strtol(line, NULL, 10); --i > 0;)
			memset(TAKE(1000), 1, 1000);
		GIVE(first);
		printf("took %s", line);
	}
	return 0;
}
