#include "binary/python/lines.h"

enum {
	NO_LINE_3_10 = -128,
	// The kinds of entry in 3.11's format. Those below the first stay on the same line.
	ONE_LINE_FIRST = 10,
	NO_COLUMNS = 13,
	LONG_FORM = 14,
	NO_LOCATION = 15,
};

static void add_run(line_table *table, uint32_t start, uint32_t line)
{
	if (!table->count || table->items[table->count - 1].line != line)
		vec_push(table, {start, line});
}

// Pairs of steps, in bytes and in lines. In 3.9 a pair says where its line starts, and in 3.10 how
// long it lasts.
static void decode_pairs(line_table *table, enum line_format format, const uint8_t *bytes,
			 size_t size, uint32_t line)
{
	uint32_t offset = 0;

	if (format == LINES_3_9)
		add_run(table, 0, line);
	for (size_t at = 0; at + 1 < size; at += 2) {
		int step = bytes[at + 1] < 128 ? bytes[at + 1] : bytes[at + 1] - 256;
		bool has_line = format == LINES_3_9 || step != NO_LINE_3_10;

		line += has_line ? (uint32_t)step : 0;
		add_run(table, (offset + (format == LINES_3_9 ? bytes[at] : 0) + 1) / 2,
			has_line ? line : 0);
		offset += bytes[at];
	}
}

// Six bits to a byte, lowest first, with the sign in the very lowest.
static uint32_t read_signed(const uint8_t *bytes, size_t size)
{
	uint32_t value = 0;

	for (size_t at = 0; at < size && at < 5; at++) {
		value |= (uint32_t)(bytes[at] & 63) << 6 * at;
		if (!(bytes[at] & 64))
			break;
	}
	return value & 1 ? -(value >> 1) : value >> 1;
}

// Only the first byte of an entry has its top bit set, so the columns can be passed over.
static void decode_entries(line_table *table, const uint8_t *bytes, size_t size, uint32_t line)
{
	uint32_t position = 0;

	for (size_t at = 0; at < size; at++) {
		uint32_t kind = bytes[at] >> 3 & 15;

		if (!(bytes[at] & 128))
			continue;
		if (kind == NO_COLUMNS || kind == LONG_FORM)
			line += read_signed(bytes + at + 1, size - at - 1);
		else if (kind >= ONE_LINE_FIRST && kind < NO_COLUMNS)
			line += kind - ONE_LINE_FIRST;
		add_run(table, position, kind == NO_LOCATION ? 0 : line);
		position += (bytes[at] & 7U) + 1;
	}
}

void lines_decode(line_table *table, enum line_format format, const uint8_t *bytes, size_t size,
		  uint32_t first_line)
{
	if (format == LINES_3_11)
		decode_entries(table, bytes, size, first_line);
	else
		decode_pairs(table, format, bytes, size, first_line);
}

// The last run that starts at or before the position.
uint32_t lines_find(const line_table *table, uint32_t position)
{
	size_t started = vec_count_up_to(table, start, position);

	return started ? table->items[started - 1].line : 0;
}
