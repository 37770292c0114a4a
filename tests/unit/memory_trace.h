// A trace in a file that exists only in memory.
#pragma once

#include <sys/mman.h>

#include "trace/reader.h"
#include "trace/writer.h"

struct memory_trace {
	int fd;
	char path[32];
	struct trace_writer *writer;
};

static inline struct memory_trace memory_trace_sampled(uint32_t flags, uint64_t sample_bytes)
{
	struct memory_trace trace = {.fd = memfd_create("trace", 0)};
	struct trace_info info = {
		.engine = "test", .flags = flags, .page_size = 4096, .sample_bytes = sample_bytes};

	snprintf(trace.path, sizeof(trace.path), "/proc/self/fd/%d", trace.fd);
	trace.writer = trace_writer_new(dup(trace.fd), &info);
	return trace;
}

static inline struct memory_trace memory_trace_new(uint32_t flags)
{
	return memory_trace_sampled(flags, 0);
}

static inline size_t memory_trace_size(const struct memory_trace *trace)
{
	return (size_t)lseek(trace->fd, 0, SEEK_END);
}

// Adds a stack of one function called from `caller`.
static inline uint32_t memory_trace_call(struct memory_trace *trace, uint32_t caller,
					 const char *function)
{
	struct trace_frame frame = {.function = function, .file = "a.c", .line = 1};
	struct trace_location location = {"/bin/app", 0x1000, &frame, .frame_count = 1};

	return trace_writer_stack(trace->writer, caller,
				  trace_writer_location(trace->writer, &location));
}
