#include "util/base.h"

#include <stdarg.h>
#include <string.h>
#include <time.h>

#include "util/log.h"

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

void *xmalloc(size_t size)
{
	return or_exit(malloc(size ? size : 1));
}

void *xcalloc(size_t count, size_t size)
{
	return or_exit(calloc(count ? count : 1, size ? size : 1));
}

void *xreallocarray(void *block, size_t count, size_t size)
{
	return or_exit(reallocarray(block, count ? count : 1, size ? size : 1));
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
