#include "trace/index.h"

#include <endian.h>

void trace_index_put(byte_buffer *payload, const struct trace_index *index, uint64_t checksum)
{
	buffer_put_varint(payload, checksum);
	buffer_put_varint(payload, index->end_ns);
	vec_for_each (point, &index->points) {
		buffer_put_varint(payload, point->offset);
		buffer_put_varint(payload, point->latest_ns);
		buffer_put_varint(payload, point->lost_events);
	}
}

static bool read_at(int fd, void *bytes, size_t size, uint64_t offset)
{
	return pread(fd, bytes, size, (off_t)offset) == (ssize_t)size;
}

bool trace_index_load(struct trace_index *index, int fd, uint64_t file_size)
{
	struct chunk_header header;
	uint64_t offset;

	if (!read_at(fd, &offset, sizeof(offset), file_size - sizeof(offset)) ||
	    !read_at(fd, &header, sizeof(header), le64toh(offset)) ||
	    le32toh(header.kind) != CHUNK_INDEX || le32toh(header.size) > TRACE_MAX_CHUNK_BYTES)
		return false;

	size_t size = le32toh(header.size);
	AUTO_FREE uint8_t *bytes = xmalloc(size);
	struct cursor in = {.next = bytes, .end = bytes + size};

	if (!read_at(fd, bytes, size, le64toh(offset) + sizeof(header)) ||
	    chunk_checksum(cursor_varint(&in), CHUNK_INDEX, bytes, size) !=
		    le64toh(header.checksum))
		return false;
	index->end_ns = cursor_varint(&in);
	while (!cursor_at_end(&in)) {
		struct restart_point point = {.offset = cursor_varint(&in)};

		point.latest_ns = cursor_varint(&in);
		point.lost_events = cursor_varint(&in);
		vec_push(&index->points, point);
	}
	return !in.overrun;
}

void trace_index_free(struct trace_index *index)
{
	vec_free(&index->points);
}
