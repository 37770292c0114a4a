// Bounded reading of DWARF's encodings. A read past the end gives 0 and sets `failed`.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Bytes that sit at `address` in a program.
struct span {
	const uint8_t *bytes;
	size_t size;
	uint64_t address;
};

struct cursor {
	const struct span *span;
	size_t at, end;
	bool failed;
};

static inline bool cursor_skip(struct cursor *cursor, uint64_t size)
{
	if (cursor->at > cursor->end || size > cursor->end - cursor->at) {
		cursor->at = cursor->end;
		cursor->failed = true;
		return false;
	}
	cursor->at += size;
	return true;
}

static inline uint64_t cursor_unsigned(struct cursor *cursor, size_t size)
{
	uint64_t value = 0;

	if (cursor_skip(cursor, size))
		__builtin_memcpy(&value, cursor->span->bytes + cursor->at - size, size);
	return value;
}

static inline uint8_t cursor_byte(struct cursor *cursor)
{
	return (uint8_t)cursor_unsigned(cursor, 1);
}

static inline uint64_t cursor_leb(struct cursor *cursor, bool is_signed)
{
	uint64_t value = 0;
	unsigned int shift = 0;
	uint8_t byte;

	do {
		byte = cursor_byte(cursor);
		if (shift < 64) {
			value |= (uint64_t)(byte & 0x7f) << shift;
			shift += 7;
		}
	} while (byte & 0x80);
	if (is_signed && shift < 64 && (byte & 0x40))
		value |= UINT64_MAX << shift;
	return value;
}

static inline uint64_t cursor_uleb(struct cursor *cursor)
{
	return cursor_leb(cursor, false);
}

// Two's complement, so that arithmetic on damaged input wraps instead of overflowing.
static inline uint64_t cursor_sleb(struct cursor *cursor)
{
	return cursor_leb(cursor, true);
}
