// Splits events into the columns of one chunk, as docs/internals/trace-format.md describes.
#pragma once

#include "trace/bytes.h"
#include "trace/event.h"
#include "trace/predictor.h"

enum {
	ENCODER_INDEX_BITS = 16
};

struct encoder {
	// The fields' columns and the heads have room for a full chunk, so nothing checks for more.
	uint8_t *start[COLUMN_HEADS + 1], *next[COLUMN_HEADS + 1];
	byte_buffer details;
	struct predictor predictor;
	uint16_t recent_by_addr[1 << ENCODER_INDEX_BITS];
};

// The encoder must be zeroed.
void encoder_init(struct encoder *encoder);
void encoder_free(struct encoder *encoder);
void encoder_add(struct encoder *encoder, const struct trace_event *event);
// Empties the columns. Predictions carry on into the next chunk.
void encoder_start_chunk(struct encoder *encoder);
// Forgets all predictions, as a reader does at a restart point.
void encoder_restart(struct encoder *encoder);

// Neighbouring blocks get neighbouring slots, which the CPU's cache then mostly has.
static inline uint16_t *encoder_recent_slot(struct encoder *encoder, uint64_t addr)
{
	uint64_t word = addr / 8,
		 shift = (word >> ENCODER_INDEX_BITS) * 0x9e3779b97f4a7c15ULL >> 40;

	return &encoder->recent_by_addr[(word + shift) % (1 << ENCODER_INDEX_BITS)];
}

static inline size_t encoder_column_size(const struct encoder *encoder, unsigned column)
{
	return (size_t)(encoder->next[column] - encoder->start[column]);
}
