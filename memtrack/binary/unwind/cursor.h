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

struct cfi_cursor {
	const struct span *span;
	size_t at, end;
	bool failed;
};

static inline bool cfi_skip(struct cfi_cursor *cursor, uint64_t size)
{
	if (cursor->at > cursor->end || size > cursor->end - cursor->at) {
		cursor->at = cursor->end;
		cursor->failed = true;
		return false;
	}
	cursor->at += size;
	return true;
}

static inline uint64_t cfi_unsigned(struct cfi_cursor *cursor, size_t size)
{
	uint64_t value = 0;

	if (cfi_skip(cursor, size))
		__builtin_memcpy(&value, cursor->span->bytes + cursor->at - size, size);
	return value;
}

static inline uint8_t cfi_byte(struct cfi_cursor *cursor)
{
	return (uint8_t)cfi_unsigned(cursor, 1);
}

static inline uint64_t cfi_leb(struct cfi_cursor *cursor, bool is_signed)
{
	uint64_t value = 0;
	unsigned int shift = 0;
	uint8_t byte;

	do {
		byte = cfi_byte(cursor);
		if (shift < 64) {
			value |= (uint64_t)(byte & 0x7f) << shift;
			shift += 7;
		}
	} while (byte & 0x80);
	if (is_signed && shift < 64 && (byte & 0x40))
		value |= UINT64_MAX << shift;
	return value;
}

static inline uint64_t cfi_uleb(struct cfi_cursor *cursor)
{
	return cfi_leb(cursor, false);
}

// Two's complement, so that arithmetic on damaged input wraps instead of overflowing.
static inline uint64_t cfi_sleb(struct cfi_cursor *cursor)
{
	return cfi_leb(cursor, true);
}
