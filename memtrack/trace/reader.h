// Reads a trace from start to end, one chunk in memory at a time. A file that is cut or damaged
// is read up to its last whole chunk, and its outcome says so.
#pragma once

#include "trace/names.h"

struct trace_reader;

// Final once the last event has been read.
struct trace_outcome {
	char incomplete[256]; // why; empty when the trace is complete
	uint64_t lost_events;
	uint64_t end_ns;
	bool reached_size_limit; // so the recording ended before the program did
	bool is_cut_short;       // it has no ending
	bool is_being_written;   // which is why
	bool goes_on;            // in the next file of a rotated recording
};

// Which part of a folder's recording is wanted event by event. The rest may be read from a summary.
struct trace_interest {
	uint64_t from_ns, to_ns; // from the start; 0 and 0 for the latest part
	bool wants_all;          // that the folder still has, up to `to_ns`
	// Set by the first reading, so that later ones begin with the same file.
	uint64_t first_file;
};

// Takes a file, or a folder of `memtrack watch`. On failure returns NULL, having logged the cause.
struct trace_reader *trace_reader_open(const char *path);
struct trace_reader *trace_reader_open_for(const char *path, struct trace_interest *interest);
// The same for an open file, from its position on. The reader then owns it. `name` is for messages;
// without one, nothing is logged.
struct trace_reader *trace_reader_new(FILE *file, const char *name);
void trace_reader_free(struct trace_reader *reader);

// Reads from 1 to `limit` events, or 0 at the end. Text that they point to lasts until the next
// call.
size_t trace_reader_read(struct trace_reader *reader, struct trace_event *events, size_t limit);

static inline bool trace_reader_next(struct trace_reader *reader, struct trace_event *event)
{
	return trace_reader_read(reader, event, 1);
}

// For a recording in progress: at the end of the file, reading gives 0 events without ending the
// trace, and a later call carries on from there.
void trace_reader_follow(struct trace_reader *reader, bool follows);
// Whether a recorder has the file open.
bool trace_reader_has_writer(const struct trace_reader *reader);
bool trace_reader_has_ended(const struct trace_reader *reader);

// The time at which the trace ends, if its index gives that without reading the events.
bool trace_reader_indexed_end(struct trace_reader *reader, uint64_t *end_ns);
// Before any event is read: passes over the events up to the last restart point that comes before
// `time_ns`, and keeps only their definitions. Without an index it does nothing.
void trace_reader_skip_to(struct trace_reader *reader, uint64_t time_ns);

// Ends the reading early, and marks the trace as incomplete for the given reason.
void trace_reader_abandon(struct trace_reader *reader, const char *reason);

const struct trace_info *trace_reader_info(const struct trace_reader *reader);
const struct trace_names *trace_reader_names(const struct trace_reader *reader);
const struct trace_outcome *trace_reader_outcome(const struct trace_reader *reader);
// The offset before which nothing will be read again.
uint64_t trace_reader_position(const struct trace_reader *reader);
// How much of the file has been read, from 0 to 100; 0 when its size is unknown.
unsigned trace_reader_percent(const struct trace_reader *reader);
