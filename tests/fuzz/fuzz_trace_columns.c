// The columns inside a chunk, which mutations of a compressed file rarely reach intact. The input
// is each column in turn, as counted bytes.
// SOURCES: trace/*.c profile/*.c views/amount.c views/document.c views/json.c views/report*.c
// SOURCES: views/caveats.c views/rss_parts.c views/summary.c views/text.c
// LIBRARIES: m xxhash zstd
#include <zstd.h>

#include "read_everything.h"

static void put_chunk(byte_buffer *file, enum chunk_kind kind, byte_buffer *payload)
{
	struct chunk_header header = {kind, (uint32_t)payload->count, 0};

	buffer_put_raw(file, &header, sizeof(header));
	buffer_put_raw(file, payload->items, payload->count);
	vec_free(payload);
}

static void put_column(byte_buffer *payload, const char *bytes, size_t size)
{
	static ZSTD_CCtx *zstd;
	size_t room = ZSTD_compressBound(size);

	if (!zstd)
		zstd = ZSTD_createCCtx();
	buffer_put_varint(payload, size);
	vec_reserve(payload, payload->count + room);
	if (size)
		payload->count += ZSTD_compressCCtx(zstd, payload->items + payload->count, room,
						    bytes, size, 1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const uint8_t info[] = {0, 0x7f, 64, 100, 0};
	struct cursor input = {.next = data, .end = data + size};
	byte_buffer file = {0}, payload = {0};

	buffer_put_raw(&file, TRACE_MAGIC "\1\0\0\0", TRACE_MAGIC_SIZE + 4);
	buffer_put_raw(&payload, info, sizeof(info));
	put_chunk(&file, CHUNK_INFO, &payload);
	for (unsigned column = 0; column < COLUMN_COUNT; column++) {
		size_t column_size;
		const char *bytes = cursor_counted(&input, &column_size);

		put_column(&payload, bytes, column_size);
	}
	put_chunk(&file, CHUNK_EVENTS, &payload);
	read_everything(file.items, file.count);
	vec_free(&file);
	return 0;
}
