// Follows the file that perf writes, and hands over its records in the order of their times.
//
// It is a file, not a pipe, so that perf never waits while debug information is being read, which
// would lose samples. Unless the user keeps it, it lives in memory and is emptied as it is read.
#pragma once

#include "sources/cpu/perf_record.h"

struct perf_stream {
	int fd;
	bool keeps_data, is_damaged;
	off_t offset;
	struct perf_layout layout;
	// perf copies one CPU's records after another's, so they wait here to be sorted.
	VEC(struct queued_record {
		uint64_t time_ns;
		off_t offset;
		uint16_t size;
	})
	queue;
};

// Delivers the records from before `until_ns`, all of which must be in the file by now.
void perf_stream_read(struct perf_stream *stream, uint64_t until_ns,
		      void (*deliver)(void *context, const struct perf_record *record),
		      void *context);
void perf_stream_free(struct perf_stream *stream);
