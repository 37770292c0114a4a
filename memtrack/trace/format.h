// The layout of a trace file and its limits. docs/internals/trace-format.md describes both.
#pragma once

#include "util/base.h"

#define TRACE_MAGIC "MEMTRACK"

enum {
	TRACE_FORMAT_VERSION = 3,
	TRACE_MAGIC_SIZE = sizeof(TRACE_MAGIC) - 1,
	TRACE_OPTIONAL_FLAGS = 0xffff,
	TRACE_RMAP_HAS_ADDRESS = 4, // is added to an rmap event's member
	PEAK_KIND_SHIFT = 62,       // a usage event's peak RSS has its kind in the top bits
};

// The writer shortens names, command lines and stacks to fit; the reader refuses anything larger.
enum trace_limit {
	TRACE_MAX_CHUNK_BYTES = 16 << 20, // both stored and unpacked
	TRACE_MAX_CHUNK_EVENTS = 1 << 16,
	TRACE_MAX_NAME_BYTES = 64 << 10,
	TRACE_MAX_ARGV_BYTES = 1 << 20,
	TRACE_MAX_INLINED_FRAMES = 1024,
	TRACE_MAX_STACK_DEPTH = 1 << 16,
	TRACE_MAX_DEFINITIONS = 1 << 26, // of strings, frames and stack nodes, each
	TRACE_MAX_SAMPLE_BYTES = 1 << 30,
	TRACE_MAX_NAME_TOTAL_BYTES = 1 << 30,
};

enum chunk_kind {
	CHUNK_INFO = 1,
	CHUNK_EVENTS,
	CHUNK_END,
	CHUNK_RESTART, // predictions start again from zero
	// A reader passes over any kind with this bit that it does not know.
	CHUNK_SKIPPABLE = 1 << 30,
	CHUNK_INDEX = CHUNK_SKIPPABLE | 1,
	CHUNK_LATE_NAMES = CHUNK_SKIPPABLE | 2,
};

// Little-endian, like every fixed-width number in the file.
struct chunk_header {
	uint32_t kind;
	uint32_t size;
	uint64_t checksum;
};

// Each checksum covers the one before, so a chunk that is missing or out of place is noticed.
uint64_t chunk_checksum(uint64_t previous, uint32_t kind, const void *payload, size_t size);

// What the first checksum covers, so that a damaged number does not pass for an earlier format's.
static inline uint64_t first_checksum(uint32_t version)
{
	return version >= 3 ? version : 0;
}

enum definition_kind {
	DEFINE_STRING,
	DEFINE_LOCATION,
	DEFINE_STACK,
	DEFINE_DETAILED_LOCATION, // with a kind, a build id and signatures
};

// A field's numbers are varints dealt over three columns: first bytes, second bytes and the rest.
// Each column then has its own distribution, which is what zstd's entropy coder needs.
enum field {
	FIELD_ALLOC_TIME,
	FIELD_OTHER_TIME,
	FIELD_STACK,
	FIELD_SIZE,
	FIELD_ALLOC_AGE,
	FIELD_ALLOC_DELTA,
	FIELD_FREE_AGE,
	FIELD_FREE_DELTA,
	FIELD_FUNCTION,
	FIELD_THREAD,
	FIELD_COUNT,
};

enum column {
	COLUMNS_PER_FIELD = 3,
	COLUMN_HEADS = FIELD_COUNT * COLUMNS_PER_FIELD, // one byte an event
	COLUMN_DETAILS, // the fields of events other than the heap's
	COLUMN_DEFINITIONS,
	COLUMN_COUNT,
};

// An event's head says which of its fields differ from their predictions and so are stored.
enum head {
	HEAD_ALLOC,
	HEAD_FREE,
	HEAD_REALLOC,
	HEAD_OTHER,
	HEAD_KIND_MASK = 3,
	HEAD_THREAD = 1 << 2,
	HEAD_FUNCTION = 1 << 3, // for a new block, with its sampling interval
	HEAD_STACK = 1 << 4,
	HEAD_SIZE = 1 << 5,
	HEAD_ADDRESS_SHIFT = 6,
};

// Where a new block's address comes from.
enum address_source {
	ADDRESS_FREED,    // the block of its size class that was freed last
	ADDRESS_ADJACENT, // just after the last block that was not ADDRESS_FREED
	ADDRESS_RECENT,   // the same as a recent allocation's, whose age is stored
	ADDRESS_DELTA,    // stored as the distance from the last one of its size class
};

enum {
	MAX_VARINT_BYTES = 10
};

static inline uint64_t zigzag(uint64_t delta)
{
	return (delta << 1) ^ (0 - (delta >> 63));
}

static inline uint64_t unzigzag(uint64_t value)
{
	return (value >> 1) ^ (0 - (value & 1));
}

// Moves the three bits that alignment leaves zero to the top, so that near blocks get short codes.
static inline uint64_t pack_distance(uint64_t delta)
{
	return zigzag((uint64_t)((int64_t)delta >> 3)) | delta << 61;
}

static inline uint64_t unpack_distance(uint64_t value)
{
	return unzigzag(value & (UINT64_MAX >> 3)) << 3 | value >> 61;
}

// The stop of a region with this name, which has no start, says that its process has run its tests.
#define TRACE_END_OF_TESTS "[end of the tests]"
