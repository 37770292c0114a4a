// The index near the end of a finished trace. It gives the trace's length, and the places from
// which events can be decoded without those before them.
#pragma once

#include "trace/bytes.h"

struct restart_point {
	uint64_t offset;      // of its chunk
	uint64_t latest_ns;   // the highest time of the events before it
	uint64_t lost_events; // before it
};

enum {
	INDEX_POINT_MAX_BYTES = 3 * MAX_VARINT_BYTES
};

struct trace_index {
	uint64_t end_ns;
	VEC(struct restart_point) points;
};

// Appends the chunk's payload. `checksum` is that of the chunk before it.
void trace_index_put(byte_buffer *payload, const struct trace_index *index, uint64_t checksum);
// Fills a zeroed index, without moving the file's position. False if the file has no whole one.
bool trace_index_load(struct trace_index *index, int fd, uint64_t file_size);
void trace_index_free(struct trace_index *index);
