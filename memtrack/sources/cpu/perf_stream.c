#include "sources/cpu/perf_stream.h"

#include <fcntl.h>
#include <linux/perf_event.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

enum {
	FILE_HEADER_SIZE = 16
};

// The part of the file that is still needed.
struct window {
	const uint8_t *bytes;
	off_t start, end;
};

static void queue_new_records(struct perf_stream *stream, const struct window *window)
{
	struct perf_event_header header;
	struct perf_record record;

	while (!stream->is_damaged && stream->offset + (off_t)sizeof(header) <= window->end) {
		const uint8_t *bytes = window->bytes + (stream->offset - window->start);

		memcpy(&header, bytes, sizeof(header));
		if (stream->offset + header.size > window->end)
			return;
		stream->is_damaged =
			header.size < sizeof(header) ||
			!perf_record_decode(&stream->layout, bytes, header.size, &record);
		if (!stream->is_damaged && record.kind != PERF_OTHER)
			vec_push(&stream->queue, {record.time_ns, stream->offset, header.size});
		stream->offset += header.size;
	}
}

static int earliest_first(const void *left, const void *right)
{
	const struct queued_record *a = left, *b = right;

	if (a->time_ns != b->time_ns)
		return a->time_ns < b->time_ns ? -1 : 1;
	return (a->offset > b->offset) - (a->offset < b->offset);
}

static off_t first_needed_page(const struct perf_stream *stream)
{
	off_t first = stream->offset;

	vec_for_each (queued, &stream->queue)
		first = MIN(first, queued->offset);
	return first - first % getpagesize();
}

void perf_stream_read(struct perf_stream *stream, uint64_t until_ns,
		      void (*deliver)(void *context, const struct perf_record *record),
		      void *context)
{
	struct window window = {.start = first_needed_page(stream)};
	struct stat status;
	size_t done = 0;

	stream->offset = MAX(stream->offset, FILE_HEADER_SIZE);
	if (fstat(stream->fd, &status) || status.st_size <= window.start)
		return;
	window.end = status.st_size;

	size_t size = (size_t)(window.end - window.start);

	window.bytes = mmap(NULL, size, PROT_READ, MAP_SHARED, stream->fd, window.start);
	if (window.bytes == MAP_FAILED) {
		stream->is_damaged = true;
		return;
	}
	queue_new_records(stream, &window);
	if (stream->queue.count)
		qsort(stream->queue.items, stream->queue.count, sizeof(*stream->queue.items),
		      earliest_first);
	for (; done < stream->queue.count && stream->queue.items[done].time_ns < until_ns; done++) {
		const struct queued_record *queued = &stream->queue.items[done];
		struct perf_record record;

		perf_record_decode(&stream->layout, window.bytes + (queued->offset - window.start),
				   queued->size, &record);
		deliver(context, &record);
	}
	munmap((void *)window.bytes, size);
	if (done) {
		stream->queue.count -= done;
		memmove(stream->queue.items, stream->queue.items + done,
			stream->queue.count * sizeof(*stream->queue.items));
	}
	if (!stream->keeps_data)
		fallocate(stream->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, window.start,
			  first_needed_page(stream) - window.start);
}

void perf_stream_free(struct perf_stream *stream)
{
	cleanup_close(&stream->fd);
	vec_free(&stream->queue);
}
