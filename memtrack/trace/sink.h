// Writes a trace's bytes to a file or a pipe. If a pipe's reader stalls, the recorder waits, since
// no event may be dropped. It stops waiting once the user asks memtrack to end.
#pragma once

#include "util/base.h"

struct sink {
	int fd;
	int error; // the first failure, as a negative errno; -ETIMEDOUT for a stalled reader
	bool can_stall;
	// Set once the recorder has taken a signal that asks it to end. The sink notices for itself
	// such a signal that is still blocked and pending.
	bool hurried;
	uint64_t size;
};

// Takes ownership of fd.
void sink_open(struct sink *sink, int fd);
// Does nothing after a failure.
void sink_write(struct sink *sink, const void *bytes, size_t size);
// Returns 0 or the first failure.
int sink_close(struct sink *sink);
