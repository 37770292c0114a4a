// The code objects that a process has described, and their frames' places in the trace.
#pragma once

#include "binary/python/interpreter.h"
#include "record/stacks.h"

struct python_codes {
	enum line_format line_format;
	struct map by_id;
	struct map points;   // by code and line
	struct map by_frame; // the same points, by the words that have been looked up
};

struct python_piece {
	uint64_t id;
	enum python_code_part part;
	uint64_t offset; // in the part. A piece that does not follow the last is ignored
	uint32_t first_line;
	uint8_t width; // of a string's characters, in bytes
	const uint8_t *bytes;
	size_t size;
};

void python_codes_add(struct python_codes *codes, const struct python_piece *piece);
// A point that has only a location, for a word with FRAME_PYTHON. NULL for a frame without code.
struct code_point *python_codes_point(struct python_codes *codes, struct stacks *stacks,
				      uint64_t frame);
// Frees the points, and the codes that have been neither described nor used since the last call.
void python_codes_forget_old(struct python_codes *codes);
void python_codes_free(struct python_codes *codes);
