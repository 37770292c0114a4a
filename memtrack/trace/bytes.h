// Varints and counted strings: appended to a growing buffer, or taken from a bounded one.
#pragma once

#include <string.h>

#include "trace/format.h"
#include "util/vec.h"

typedef VEC(uint8_t) byte_buffer;

static inline uint8_t *varint_store(uint8_t *out, uint64_t value)
{
	for (; value >= 0x80; value >>= 7)
		*out++ = (uint8_t)(value | 0x80);
	*out++ = (uint8_t)value;
	return out;
}

void buffer_put_varint(byte_buffer *buffer, uint64_t value);
void buffer_put_raw(byte_buffer *buffer, const void *bytes, size_t size);
// The size, then the bytes.
void buffer_put_counted(byte_buffer *buffer, const void *bytes, size_t size);

// Reading past the end gives zeros and sets `overrun`, so callers check once, after many reads.
struct cursor {
	const uint8_t *next, *end;
	bool overrun;
};

static inline bool cursor_at_end(const struct cursor *cursor)
{
	return cursor->next == cursor->end;
}

static inline uint8_t cursor_byte(struct cursor *cursor)
{
	if (!cursor_at_end(cursor))
		return *cursor->next++;
	cursor->overrun = true;
	return 0;
}

uint64_t cursor_varint(struct cursor *cursor);
// The bytes stay in the cursor's buffer.
const char *cursor_counted(struct cursor *cursor, size_t *size);
