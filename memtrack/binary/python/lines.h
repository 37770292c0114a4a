// The table by which a code object maps its instructions to lines of source.
#pragma once

#include "util/vec.h"

// Named for the version that brought each in.
enum line_format {
	LINES_3_9,
	LINES_3_10,
	LINES_3_11
};

typedef VEC(struct line_run {
	uint32_t start; // in instructions of two bytes
	uint32_t line;  // 0 for none
}) line_table;

// Any bytes give some table.
void lines_decode(line_table *table, enum line_format format, const uint8_t *bytes, size_t size,
		  uint32_t first_line);
uint32_t lines_find(const line_table *table, uint32_t position);
