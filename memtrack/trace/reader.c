#include "trace/reader.h"

#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <zstd.h>

#include "trace/chain.h"
#include "trace/decoder.h"
#include "trace/index.h"
#include "trace/late_names.h"
#include "trace/sink.h"
#include "util/log.h"

struct trace_reader {
	struct trace_chain *chain; // for a folder. It fills in the info, the names and the outcome
	FILE *file;
	uint64_t file_size, position, chunk_position;
	uint64_t checksum;
	uint64_t skip_until; // chunks before this offset give only their definitions
	uint32_t version;
	bool ended, follows;
	ZSTD_DCtx *zstd;
	byte_buffer stored, unpacked;
	char engine[32];
	struct trace_info info;
	struct trace_names names;
	struct late_names late_names;
	struct trace_outcome outcome;
	struct decoder decoder;
};

// Ends the reading, keeping the first reason. Returns false.
static PRINTF_LIKE(2) bool stop(struct trace_reader *reader, const char *format, ...)
{
	struct trace_outcome *outcome = &reader->outcome;
	va_list args;

	va_start(args, format);
	if (!outcome->incomplete[0])
		vsnprintf(outcome->incomplete, sizeof(outcome->incomplete), format, args);
	va_end(args);
	reader->ended = true;
	reader->decoder.columns[COLUMN_HEADS] = (struct cursor){0};
	return false;
}

static bool damaged(struct trace_reader *reader, const char *problem)
{
	return stop(reader, "the file is damaged at byte %" PRIu64 ": %s", reader->chunk_position,
		    problem);
}

// Ends the reading of a file that lacks nothing, unless events were lost. Returns false.
static bool end_whole(struct trace_reader *reader)
{
	uint64_t lost = reader->outcome.lost_events;

	reader->ended = true;
	if (lost)
		stop(reader, "%" PRIu64 " %s%s lost", lost,
		     reader->info.flags & TRACE_HAS_SAMPLES ? "sample" : "event",
		     lost == 1 ? " was" : "s were");
	return false;
}

static bool has_grown(const struct trace_reader *reader)
{
	struct stat status;

	return !fstat(fileno(reader->file), &status) && (uint64_t)status.st_size > reader->position;
}

static bool read_exactly(struct trace_reader *reader, void *bytes, size_t size)
{
	size_t got = fread(bytes, 1, size, reader->file);

	reader->position += got;
	if (got == size)
		return true;
	if (ferror(reader->file))
		return stop(reader, "reading it failed: %s", strerror(errno));
	if (reader->follows && !fseeko(reader->file, (off_t)reader->chunk_position, SEEK_SET)) {
		reader->position = reader->chunk_position;
		return false;
	}
	reader->outcome.is_cut_short = true;
	// It may have got its ending since the read.
	reader->outcome.is_being_written =
		sink_is_being_written(fileno(reader->file)) || has_grown(reader);
	if (reader->outcome.is_being_written && reader->info.file_number)
		return end_whole(reader);
	return stop(reader, "the file is cut short, or is still being written");
}

static bool read_chunk(struct trace_reader *reader, uint32_t *kind, struct cursor *payload)
{
	struct chunk_header header;
	byte_buffer *stored = &reader->stored;

	reader->chunk_position = reader->position;
	if (!read_exactly(reader, &header, sizeof(header)))
		return false;

	size_t size = le32toh(header.size);

	if (size > TRACE_MAX_CHUNK_BYTES)
		return damaged(reader, "a chunk is larger than the limit of 16 MiB");
	vec_reserve(stored, size + 1);
	if (!read_exactly(reader, stored->items, size))
		return false;
	*kind = le32toh(header.kind);
	*payload = (struct cursor){.next = stored->items, .end = stored->items + size};
	reader->checksum = chunk_checksum(reader->checksum, *kind, stored->items, size);
#ifndef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION // a fuzzer would never get past it
	if (reader->checksum != le64toh(header.checksum))
		return damaged(reader, "a checksum does not match");
#endif
	return true;
}

// A column that is not `wanted` is passed over, and its size becomes 0.
static bool unpack_column(struct trace_reader *reader, struct cursor *payload, bool wanted,
			  uint64_t *kept_size)
{
	byte_buffer *unpacked = &reader->unpacked;
	uint64_t size = cursor_varint(payload);

	*kept_size = wanted ? size : 0;
	if (size > TRACE_MAX_CHUNK_BYTES - unpacked->count)
		return damaged(reader, "a chunk unpacks to more than the limit of 16 MiB");
	vec_reserve(unpacked, unpacked->count + size + DECODER_SLACK);
	if (!size)
		return true;

	size_t packed =
		ZSTD_findFrameCompressedSize(payload->next, (size_t)(payload->end - payload->next));

	if (ZSTD_isError(packed) ||
	    (wanted && ZSTD_decompressDCtx(reader->zstd, unpacked->items + unpacked->count, size,
					   payload->next, packed) != size))
		return damaged(reader, "a column does not unpack");
	payload->next += packed;
	unpacked->count += *kept_size;
	return true;
}

static bool unpack_events(struct trace_reader *reader, struct cursor *payload)
{
	struct cursor *columns = reader->decoder.columns;
	uint64_t sizes[COLUMN_COUNT];

	reader->unpacked.count = 0;
	for (unsigned column = 0; column < COLUMN_COUNT; column++) {
		bool wanted = column == COLUMN_DEFINITIONS ||
			      reader->chunk_position >= reader->skip_until;

		if (!unpack_column(reader, payload, wanted, &sizes[column]))
			return false;
	}
	if (payload->overrun || !cursor_at_end(payload))
		return damaged(reader, "a chunk has the wrong number of columns");
	if (sizes[COLUMN_HEADS] > TRACE_MAX_CHUNK_EVENTS)
		return damaged(reader, "a chunk has more than the limit of 65,536 events");
	for (size_t column = 0, start = 0; column < COLUMN_COUNT; start += sizes[column++]) {
		const uint8_t *bytes = reader->unpacked.items + start;

		columns[column] = (struct cursor){.next = bytes, .end = bytes + sizes[column]};
	}

	const char *problem = trace_names_define(&reader->names, &columns[COLUMN_DEFINITIONS]);

	late_names_apply(&reader->late_names, &reader->names, fileno(reader->file),
			 reader->position, reader->checksum);
	return problem ? damaged(reader, problem) : true;
}

static bool read_ending(struct trace_reader *reader, struct cursor *payload)
{
	uint64_t ending = cursor_varint(payload), end_ns = cursor_varint(payload);

	if (payload->overrun)
		return damaged(reader, "its ending is malformed");
	reader->ended = true;
	reader->outcome.end_ns = MAX(reader->outcome.end_ns, end_ns);
	reader->chunk_position = reader->position;
	reader->outcome.goes_on = ending == TRACE_ENDED_ROTATED;
	if (reader->outcome.goes_on)
		return end_whole(reader);
	if (fgetc(reader->file) != EOF)
		return damaged(reader, "more follows its ending");
	if (ending == TRACE_ENDED_NO_ALLOCATOR)
		return stop(reader, "no recorded process had an allocator that could be seen");
	reader->outcome.reached_size_limit = ending == TRACE_ENDED_FULL;
	if (ending != TRACE_ENDED_WHOLE && ending != TRACE_ENDED_FULL)
		return stop(reader, "the recorder failed before the program ended");
	return end_whole(reader);
}

static bool next_chunk(struct trace_reader *reader)
{
	struct cursor payload = {0};
	uint32_t kind = 0;

	if (reader->ended || !read_chunk(reader, &kind, &payload))
		return false;
	if (kind == CHUNK_EVENTS)
		return unpack_events(reader, &payload);
	if (kind == CHUNK_END)
		return read_ending(reader, &payload);
	if (kind == CHUNK_LATE_NAMES)
		return late_names_take(&reader->late_names, &reader->names, &payload) ||
		       damaged(reader, "a late name is malformed");
	if (kind == CHUNK_RESTART)
		memset(&reader->decoder.predictor, 0, sizeof(reader->decoder.predictor));
	else if (!(kind & CHUNK_SKIPPABLE))
		return damaged(reader, "a chunk is of an unknown kind");
	return true;
}

size_t trace_reader_read(struct trace_reader *reader, struct trace_event *events, size_t limit)
{
	struct trace_outcome *outcome = &reader->outcome;

	if (reader->chain) {
		size_t count = reader->ended ? 0 : trace_chain_read(reader->chain, events, limit);

		reader->ended = !count;
		return count;
	}
	while (cursor_at_end(&reader->decoder.columns[COLUMN_HEADS]))
		if (!next_chunk(reader))
			return 0;

	size_t count = decoder_read(&reader->decoder, &reader->names, events, limit);

	if (reader->decoder.malformed)
		damaged(reader, "an event is malformed");
	for (size_t i = 0; i < count; i++)
		outcome->end_ns = MAX(outcome->end_ns, events[i].time_ns);
	if (count && events[count - 1].type == TRACE_LOST)
		outcome->lost_events += events[count - 1].lost;
	return count;
}

void trace_reader_follow(struct trace_reader *reader, bool follows)
{
	reader->follows = follows;
}

bool trace_reader_has_writer(const struct trace_reader *reader)
{
	return reader->file && sink_is_being_written(fileno(reader->file));
}

bool trace_reader_has_ended(const struct trace_reader *reader)
{
	return reader->ended;
}

bool trace_reader_indexed_end(struct trace_reader *reader, uint64_t *end_ns)
{
	CLEANUP(trace_index_free) struct trace_index index = {0};
	bool found =
		reader->file && trace_index_load(&index, fileno(reader->file), reader->file_size);

	*end_ns = index.end_ns;
	return found;
}

void trace_reader_skip_to(struct trace_reader *reader, uint64_t time_ns)
{
	CLEANUP(trace_index_free) struct trace_index index = {0};

	if (!reader->file || !trace_index_load(&index, fileno(reader->file), reader->file_size))
		return;
	vec_for_each (point, &index.points) {
		if (point->latest_ns < time_ns) {
			reader->skip_until = point->offset;
			reader->outcome.lost_events = point->lost_events;
		}
	}
}

void trace_reader_abandon(struct trace_reader *reader, const char *reason)
{
	stop(reader, "%s", reason);
}

static bool read_info(struct trace_reader *reader)
{
	struct trace_info *info = &reader->info;
	struct cursor payload = {0};
	uint32_t kind = 0;
	size_t size;

	if (!read_chunk(reader, &kind, &payload))
		return false;

	const char *engine = cursor_counted(&payload, &size);

	memcpy(reader->engine, engine, MIN(size, sizeof(reader->engine) - 1));
	info->engine = reader->engine;
	info->flags = (uint32_t)cursor_varint(&payload);
	info->page_size = (uint32_t)cursor_varint(&payload);
	info->sample_hz = (uint32_t)cursor_varint(&payload);
	info->start_ns = reader->outcome.end_ns = cursor_varint(&payload);
	if (reader->version >= 2)
		info->sample_bytes = cursor_varint(&payload);
	if (reader->version >= 3 && !cursor_at_end(&payload)) {
		info->start_unix_ns = cursor_varint(&payload);
		info->file_number = cursor_varint(&payload);
		info->detail_from_ns = cursor_varint(&payload);
		info->joins_previous = cursor_varint(&payload);
	}
	reader->decoder.has_intervals = reader->version >= 3;
	reader->decoder.sample_bytes = (uint32_t)info->sample_bytes;
	if (kind != CHUNK_INFO || payload.overrun || info->sample_bytes > TRACE_MAX_SAMPLE_BYTES ||
	    !(info->flags & TRACE_SAMPLED) != !info->sample_bytes)
		return damaged(reader, "its header is malformed");
	return true;
}

// Without a name, the caller does not want to be told why.
#define REFUSE(name, ...)                                                                          \
	do {                                                                                       \
		if (name)                                                                          \
			log_error(__VA_ARGS__);                                                    \
	} while (0)

static bool understands_flags(const struct trace_reader *reader, const char *name)
{
	uint32_t unknown = reader->info.flags & ~(TRACE_OPTIONAL_FLAGS | TRACE_SAMPLED);

	if (unknown)
		REFUSE(name,
		       "%s uses a feature that memtrack " MEMTRACK_VERSION
		       " does not know (flag %d); use a newer memtrack",
		       name, __builtin_ctz(unknown));
	return !unknown;
}

// Files that people mistake for a trace, by their first bytes.
static void log_foreign_file(const char *name, const char *start)
{
	static const char *const kinds[][2] = {
		{"\x1f\x8b", "compressed with gzip; unpack it with gunzip, if it holds a trace"},
		{"\x28\xb5\x2f\xfd",
		 "compressed with zstd; unpack it with unzstd, if it holds a trace"},
		{"\xfd"
		 "7zXZ",
		 "compressed with xz; unpack it with unxz, if it holds a trace"},
		{"BZh", "compressed with bzip2; unpack it with bunzip2, if it holds a trace"},
		{"PK\x03\x04", "a zip archive; unzip it, and name the trace inside"},
		{"v 1", "in heaptrack's format; read it with heaptrack_print"},
		{"PERFILE2", "a recording of perf; read it with `perf report`"},
		{"\x7f"
		 "ELF",
		 "a program; record it with `memtrack record -o FILE -- PROGRAM`"},
		{"{", "JSON; name the trace that it was made from"},
		{"<", "a page or a graph; open it in a browser"},
		{"", "of no known kind; make one with `memtrack record -o FILE -- CMD`"},
	};
	size_t i = 0;

	while (strncmp(start, kinds[i][0], strlen(kinds[i][0])) != 0)
		i++;
	REFUSE(name, "%s is not a memtrack trace: it is %s", name, kinds[i][1]);
}

static bool read_header(struct trace_reader *reader, const char *name)
{
	char magic[TRACE_MAGIC_SIZE] = "";
	uint32_t version = 0;
	uint64_t start = reader->position;

	if (!read_exactly(reader, magic, sizeof(magic)) && ferror(reader->file)) {
		REFUSE(name, "cannot read %s: %s; name a trace file", name, strerror(errno));
		return false;
	}
	if (reader->position == start) {
		REFUSE(name,
		       "%s is empty, not a trace; make one with `memtrack record -o FILE -- CMD`",
		       name);
		return false;
	}
	if (memcmp(magic, TRACE_MAGIC, reader->position - start) != 0) {
		log_foreign_file(name, magic);
		return false;
	}
	if (read_exactly(reader, &version, sizeof(version))) {
		reader->version = version = le32toh(version);
		reader->checksum = first_checksum(version);
		if (version > TRACE_FORMAT_VERSION) {
			REFUSE(name,
			       "%s has trace format %u, and memtrack " MEMTRACK_VERSION
			       " reads up to format %d; use a newer memtrack",
			       name, version, TRACE_FORMAT_VERSION);
			return false;
		}
		if (version ? read_info(reader) : damaged(reader, "its version is 0"))
			return understands_flags(reader, name);
	}
	REFUSE(name, "%s holds no events: %s; record it again", name, reader->outcome.incomplete);
	return false;
}

struct trace_reader *trace_reader_new(FILE *file, const char *name)
{
	struct trace_reader *reader = xcalloc(1, sizeof(*reader));
	struct stat status;

	reader->file = file;
	reader->position = (uint64_t)MAX(ftello(file), 0);
	if (fileno(file) >= 0 && !fstat(fileno(file), &status))
		reader->file_size = (uint64_t)status.st_size;
	reader->zstd = ZSTD_createDCtx();
	trace_names_init(&reader->names);
	if (!reader->zstd)
		exit_out_of_memory();
	if (read_header(reader, name))
		return reader;
	trace_reader_free(reader);
	return NULL;
}

static struct trace_reader *open_folder(const char *path, struct trace_interest *interest)
{
	struct trace_reader *reader = xcalloc(1, sizeof(*reader));

	trace_names_init(&reader->names);
	reader->chain =
		trace_chain_open(path, interest, &reader->info, &reader->names, &reader->outcome);
	if (reader->chain)
		return reader;
	trace_reader_free(reader);
	return NULL;
}

struct trace_reader *trace_reader_open(const char *path)
{
	return trace_reader_open_for(path, &(struct trace_interest){0});
}

struct trace_reader *trace_reader_open_for(const char *path, struct trace_interest *interest)
{
	if (trace_is_folder(path))
		return open_folder(path, interest);

	FILE *file = fopen(path, "rbe");

	if (file)
		return trace_reader_new(file, path);
	log_error("cannot open %s: %s; name a trace that you can read", path, strerror(errno));
	return NULL;
}

void trace_reader_free(struct trace_reader *reader)
{
	if (!reader)
		return;
	cleanup_fclose(&reader->file);
	trace_chain_free(reader->chain);
	ZSTD_freeDCtx(reader->zstd);
	trace_names_free(&reader->names);
	late_names_free(&reader->late_names);
	vec_free(&reader->decoder.text);
	vec_free(&reader->stored);
	vec_free(&reader->unpacked);
	free(reader);
}

const struct trace_info *trace_reader_info(const struct trace_reader *reader)
{
	return &reader->info;
}

const struct trace_names *trace_reader_names(const struct trace_reader *reader)
{
	return &reader->names;
}

const struct trace_outcome *trace_reader_outcome(const struct trace_reader *reader)
{
	return &reader->outcome;
}

uint64_t trace_reader_position(const struct trace_reader *reader)
{
	return reader->chunk_position;
}

unsigned trace_reader_percent(const struct trace_reader *reader)
{
	if (reader->chain)
		return trace_chain_percent(reader->chain);
	return reader->file_size ? (unsigned)MIN(reader->position * 100 / reader->file_size, 100)
				 : 0;
}
