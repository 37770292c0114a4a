// Rebuilds events from the columns of one chunk: the inverse of encoder.h.
#pragma once

#include "trace/names.h"
#include "trace/predictor.h"

// Bytes that must be readable after each column.
enum {
	DECODER_SLACK = 4
};

struct decoder {
	struct cursor columns[COLUMN_COUNT];
	bool malformed;
	bool has_intervals;           // from format 3
	uint32_t sample_bytes;        // the trace's own interval
	byte_buffer text;             // what the last event points to
	struct trace_history history; // likewise
	struct trace_pressure pressure;
	struct predictor predictor;
};

// Takes up to `limit` events, and returns their number. It stops after an event that is not the
// heap's, since that may point to text, and before one that is malformed or uses an undefined id.
size_t decoder_read(struct decoder *decoder, const struct trace_names *names,
		    struct trace_event *events, size_t limit);
