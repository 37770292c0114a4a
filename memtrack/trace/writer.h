// Writes a trace. After the first write error, later calls do nothing, and flush and finish return
// that error. A writer must be used by only one thread.
#pragma once

#include "trace/bytes.h"
#include "trace/event.h"

enum {
	TRACE_SMALLEST_LIMIT = 4096
};

struct trace_writer;

// Takes ownership of fd, and writes the header at once.
struct trace_writer *trace_writer_new(int fd, const struct trace_info *info);
// The same, but it appends to a buffer, which the caller may empty at any time.
struct trace_writer *trace_writer_new_in_memory(byte_buffer *out, const struct trace_info *info);

// What takes a writer's calls, where the events go to a series of files and not to one.
struct trace_relay {
	void *context;
	uint32_t (*string)(void *context, const char *text);
	uint32_t (*location)(void *context, const struct trace_location *location);
	void (*late_name)(void *context, uint32_t location, const char *name);
	uint32_t (*stack)(void *context, uint32_t caller, uint32_t location);
	void (*event)(void *context, const struct trace_event *event);
	int (*flush)(void *context);
	int (*finish)(void *context, enum trace_ending ending, uint64_t end_ns);
};

// The relay must outlive it.
struct trace_writer *trace_writer_new_relayed(const struct trace_relay *relay);

// Equal strings get one id.
uint32_t trace_writer_string(struct trace_writer *writer, const char *text);
// Each call makes a new id, counting from 1; the caller remembers it.
uint32_t trace_writer_location(struct trace_writer *writer, const struct trace_location *location);
// Names a location of generated code that was written without a name.
// A `name` of NULL says that none is going to come.
void trace_writer_late_name(struct trace_writer *writer, uint32_t location, const char *name);
// The stack of `location` called from the stack `caller`. Equal stacks get one id.
uint32_t trace_writer_stack(struct trace_writer *writer, uint32_t caller, uint32_t location);

// Times may step back a little between threads; the order of calls is the order of events.
// A hint that an event at this address comes soon.
void trace_writer_expect(struct trace_writer *writer, uint64_t addr);
void trace_writer_event(struct trace_writer *writer, const struct trace_event *event);

// Keeps the file within `bytes`, which is at least TRACE_SMALLEST_LIMIT. The writer is full once
// the next events do not fit. It then ignores all later ones, and the trace ends, complete, at the
// time of the last one that it kept.
void trace_writer_limit_size(struct trace_writer *writer, uint64_t bytes);
bool trace_writer_is_full(const struct trace_writer *writer);
// The bytes written so far.
uint64_t trace_writer_size(const struct trace_writer *writer);

// Says that the user has asked memtrack to end; see sink.h.
void trace_writer_hurry(struct trace_writer *writer);

// Ends the current chunk, so that a reader sees everything so far. Returns 0 or a negative errno.
int trace_writer_flush(struct trace_writer *writer);
// Marks the trace as ended, closes it and frees the writer. Returns 0 or a negative errno.
int trace_writer_finish(struct trace_writer *writer, enum trace_ending ending, uint64_t end_ns);
