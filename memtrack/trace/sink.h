// Writes a trace's bytes to a file or a pipe. If a pipe's reader stalls, the recorder waits, since
// no event may be dropped. It stops waiting once the user asks memtrack to end.
#pragma once

#include "trace/bytes.h"

struct sink {
	int fd;
	byte_buffer *memory; // takes the bytes in place of `fd`, unless it is NULL
	int error; // the first failure, as a negative errno; -ETIMEDOUT for a stalled reader
	bool can_stall;
	// Set once the recorder has taken a signal that asks it to end. The sink notices for itself
	// such a signal that is still blocked and pending.
	bool hurried;
	uint64_t size;
};

// A file is locked for as long as it is open for writing, so that a reader can tell a recording in
// progress from one whose recorder has died.
void sink_mark_as_written(int fd);
bool sink_is_being_written(int fd);

// Takes ownership of fd.
void sink_open(struct sink *sink, int fd);
// Does nothing after a failure.
void sink_write(struct sink *sink, const void *bytes, size_t size);
// Returns 0 or the first failure.
int sink_close(struct sink *sink);
