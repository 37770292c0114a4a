#include "trace/late_names.h"

#include <endian.h>

#include "trace/format.h"

static void give_name(struct late_names *late, struct trace_names *names, uint32_t id)
{
	struct trace_location *location = names->locations.items[id];
	const char *name = map_pointer(&late->by_location, id);

	if (name && trace_location_awaits_name(location)) {
		((struct trace_frame *)location->frames)->function = name;
		names->late_names++;
	}
}

bool late_names_take(struct late_names *late, struct trace_names *names, struct cursor *chunk)
{
	while (!cursor_at_end(chunk)) {
		uint64_t id = cursor_varint(chunk);
		size_t size;
		const char *text = cursor_counted(chunk, &size);

		if (chunk->overrun || !id || id > TRACE_MAX_DEFINITIONS ||
		    size > TRACE_MAX_NAME_BYTES || late->bytes > TRACE_MAX_NAME_TOTAL_BYTES)
			return false;

		struct map_slot *slot = map_slot(&late->by_location, id);

		if (!slot->pointer) {
			slot->pointer = xasprintf("%.*s", (int)size, text);
			late->bytes += size;
		}
		if (id < names->locations.count)
			give_name(late, names, (uint32_t)id);
	}
	return true;
}

// Whatever is wrong with the file is left for the reader to report when it gets there.
static void read_ahead(struct late_names *late, struct trace_names *names, int fd,
		       uint64_t position, uint64_t checksum)
{
	struct chunk_header header;

	while (pread(fd, &header, sizeof(header), (off_t)position) == sizeof(header)) {
		size_t size = le32toh(header.size);

		position += sizeof(header);
		if (size > TRACE_MAX_CHUNK_BYTES || !header.kind)
			return;
		if (le32toh(header.kind) == CHUNK_LATE_NAMES) {
			AUTO_FREE uint8_t *bytes = xmalloc(size + 1);

			if (pread(fd, bytes, size, (off_t)position) != (ssize_t)size ||
			    chunk_checksum(checksum, CHUNK_LATE_NAMES, bytes, size) !=
				    le64toh(header.checksum) ||
			    !late_names_take(late, names,
					     &(struct cursor){.next = bytes, .end = bytes + size}))
				return;
		}
		checksum = le64toh(header.checksum);
		position += size;
	}
}

void late_names_apply(struct late_names *late, struct trace_names *names, int fd, uint64_t position,
		      uint64_t checksum)
{
	while (late->checked + 1 < names->locations.count) {
		if (!trace_location_awaits_name(trace_location(names, ++late->checked)))
			continue;
		if (!TAKE(late->has_read_ahead, true))
			read_ahead(late, names, fd, position, checksum);
		give_name(late, names, late->checked);
	}
}

void late_names_free(struct late_names *late)
{
	map_for_each (slot, &late->by_location)
		free(slot->pointer);
	map_free(&late->by_location);
}
