// Rebuilds events from the columns of one chunk: the inverse of encoder.h.
#pragma once

#include "trace/names.h"
#include "trace/predictor.h"

struct decoder {
	struct cursor columns[COLUMN_COUNT];
	bool malformed;
	byte_buffer text; // what the last event points to
	struct predictor predictor;
};

// Takes the next head and its fields. False when they are malformed or use an undefined id.
bool decoder_next(struct decoder *decoder, const struct trace_names *names,
		  struct trace_event *event);
