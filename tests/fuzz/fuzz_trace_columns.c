// The columns inside a chunk, which mutations of a compressed file rarely reach intact. The input
// is each column in turn, as counted bytes.
// SOURCES: trace/*.c profile/*.c views/amount.c views/document.c views/json.c views/report*.c
// SOURCES: views/caveats.c views/growth_text.c views/rss_parts.c views/summary.c views/text.c
// SOURCES: views/kills.c views/evidence.c views/findings*.c views/outline.c views/*_text.c
// SOURCES: views/missing_names.c views/stack_excerpt.c views/holders*.c views/changes*.c
// SOURCES: views/flame.c binary/symbols/*.c binary/unwind/*.c binary/code/*.c
// LIBRARIES: m xxhash zstd dw elf deflate lzma iberty capstone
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
	// Every optional flag is set, and inputs of an odd size are sampled too.
	uint64_t sample_bytes = size % 2 * 512;
	const uint64_t info[] = {0,  TRACE_OPTIONAL_FLAGS | (sample_bytes ? TRACE_SAMPLED : 0),
				 64, 100,
				 0,  sample_bytes};
	struct cursor input = {.next = data, .end = data + size};
	byte_buffer file = {0}, payload = {0};

	buffer_put_raw(&file, TRACE_MAGIC "\2\0\0\0", TRACE_MAGIC_SIZE + 4);
	for (size_t i = 0; i < ARRAY_SIZE(info); i++)
		buffer_put_varint(&payload, info[i]);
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
