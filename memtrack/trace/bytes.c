#include "trace/bytes.h"

void buffer_put_varint(byte_buffer *buffer, uint64_t value)
{
	uint8_t bytes[MAX_VARINT_BYTES];

	buffer_put_raw(buffer, bytes, (size_t)(varint_store(bytes, value) - bytes));
}

void buffer_put_raw(byte_buffer *buffer, const void *bytes, size_t size)
{
	if (!size)
		return;
	vec_reserve(buffer, buffer->count + size);
	memcpy(buffer->items + buffer->count, bytes, size);
	buffer->count += size;
}

void buffer_put_counted(byte_buffer *buffer, const void *bytes, size_t size)
{
	buffer_put_varint(buffer, size);
	buffer_put_raw(buffer, bytes, size);
}

uint64_t cursor_varint(struct cursor *cursor)
{
	uint64_t value = 0;

	for (unsigned shift = 0; shift < 64; shift += 7) {
		uint8_t byte = cursor_byte(cursor);

		value |= (uint64_t)(byte & 0x7f) << shift;
		if (byte < 0x80)
			return value;
	}
	cursor->overrun = true;
	return 0;
}

const char *cursor_counted(struct cursor *cursor, size_t *size)
{
	*size = cursor_varint(cursor);
	if (cursor->overrun || *size > (size_t)(cursor->end - cursor->next)) {
		cursor->overrun = true;
		*size = 0;
		return "";
	}
	cursor->next += *size;
	return (const char *)cursor->next - *size;
}
