#include "util/base.h"

#include <malloc.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "util/log.h"

enum {
	SMALLEST_ON_HUGE_PAGES = 8 << 20
};

void exit_out_of_memory(void)
{
	log_error("out of memory; free some, or raise the limit (ulimit -v)");
	_exit(log_failure_status);
}

static void *or_exit(void *block)
{
	if (!block)
		exit_out_of_memory();
	return block;
}

// Large arrays are read all over. The advice covers the whole mapping, or realloc could not move
// it.
static void *with_huge_pages(void *block, size_t size)
{
	if (size >= SMALLEST_ON_HUGE_PAGES) {
		const size_t offset = (uintptr_t)block % (size_t)getpagesize();

		madvise((char *)block - offset, offset + malloc_usable_size(block), MADV_HUGEPAGE);
	}
	return block;
}

void *xmalloc(size_t size)
{
	return with_huge_pages(or_exit(malloc(size ? size : 1)), size);
}

void *xcalloc(size_t count, size_t size)
{
	return with_huge_pages(or_exit(calloc(count ? count : 1, size ? size : 1)), count * size);
}

void *xreallocarray(void *block, size_t count, size_t size)
{
	return with_huge_pages(or_exit(reallocarray(block, count ? count : 1, size ? size : 1)),
			       count * size);
}

char *xstrdup(const char *text)
{
	return or_exit(strdup(text));
}

char *xasprintf(const char *format, ...)
{
	va_list args;
	char *text;

	va_start(args, format);
	int length = vasprintf(&text, format, args);
	va_end(args);
	return or_exit(length < 0 ? NULL : text);
}

static uint64_t read_clock(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec;
}

uint64_t monotonic_ns(void)
{
	return read_clock(CLOCK_MONOTONIC);
}

uint64_t unix_ns(void)
{
	return read_clock(CLOCK_REALTIME);
}

uint64_t thread_cpu_ns(void)
{
	return read_clock(CLOCK_THREAD_CPUTIME_ID);
}
