// The least that sampling can cost, as a library to preload: it counts bytes down in malloc, tests
// one byte of a table in free, and goes on to glibc's. It takes no stack and records nothing.
#include <stddef.h>
#include <stdint.h>

void *next_malloc(size_t size) __asm__("__libc_malloc");
void next_free(void *block) __asm__("__libc_free");

static __thread int64_t countdown __attribute__((tls_model("initial-exec")));
static volatile uint8_t filter[1 << 16];

static inline uint16_t hash_of(const void *block)
{
	return (uint32_t)(uintptr_t)block * 0x61c88647U >> 16;
}

static __attribute__((noinline)) void *sampled_malloc(size_t size)
{
	void *block = next_malloc(size);

	countdown = 512 << 10;
	filter[hash_of(block)] = 1;
	return block;
}

void *malloc(size_t size)
{
	countdown -= (int64_t)size;
	return countdown < 0 ? sampled_malloc(size) : next_malloc(size);
}

void free(void *block)
{
	if (filter[hash_of(block)])
		filter[hash_of(block)] = 0;
	next_free(block);
}
