// Reads a trace from start to end, one chunk in memory at a time. A file that is cut or damaged
// is read up to its last whole chunk, and its outcome says so.
#pragma once

#include "trace/names.h"

struct trace_reader;

// Final once trace_reader_next has returned false.
struct trace_outcome {
	char incomplete[256]; // why; empty when the trace is complete
	uint64_t lost_events;
	uint64_t end_ns;
};

// On failure returns NULL, having logged the cause.
struct trace_reader *trace_reader_open(const char *path);
// The same for an open file, which the reader then owns. `name` is for messages.
struct trace_reader *trace_reader_new(FILE *file, const char *name);
void trace_reader_free(struct trace_reader *reader);

// Reads from 1 to `limit` events, or 0 at the end. Text that they point to lasts until the next
// call.
size_t trace_reader_read(struct trace_reader *reader, struct trace_event *events, size_t limit);

static inline bool trace_reader_next(struct trace_reader *reader, struct trace_event *event)
{
	return trace_reader_read(reader, event, 1);
}

// Ends the reading early, and marks the trace as incomplete for the given reason.
void trace_reader_abandon(struct trace_reader *reader, const char *reason);

const struct trace_info *trace_reader_info(const struct trace_reader *reader);
const struct trace_names *trace_reader_names(const struct trace_reader *reader);
const struct trace_outcome *trace_reader_outcome(const struct trace_reader *reader);
// How much of the file has been read, from 0 to 100; 0 when its size is unknown.
unsigned trace_reader_percent(const struct trace_reader *reader);
