// What the user asked to record.
#pragma once

#include <sys/types.h>

#include "binary/symbols/debug_file.h"
#include "process/proc.h"

enum {
	DEFAULT_MAX_FRAMES = 2048,
	MOST_MAX_FRAMES = 65536
};

// Paths that are otherwise taken only on some kernels or programs, forced so they can be tested.
enum fallback {
	FALLBACK_PERF_LINKS = 1 << 0,
	FALLBACK_THREAD_FILTER = 1 << 1,
	FALLBACK_ENTRY_PLACEMENT = 1 << 2,
	FALLBACK_REMOTE_STACKS = 1 << 3,
	FALLBACK_EXIT_PROBES = 1 << 4,
	FALLBACK_RAW_TRACEPOINTS = 1 << 5,
};

struct recording;
struct trace_info;

// Takes the trace in place of an output file. Its stacks' ids may be withdrawn at any `tend`.
struct trace_store {
	void *context;
	struct trace_writer *(*begin)(void *context, struct recording *recording,
				      const struct trace_info *info);
	void (*tend)(void *context); // between the sources' rounds
};

struct record_options {
	const char *output;
	const struct trace_store *store; // or NULL. With one, `output` is only for messages
	char **command;                  // NULL when attaching
	tid_list pids;                   // to attach to; empty if they are found later
	bool attaches_later;             // to a program that could not load the library
	bool children;                   // their descendants too
	uint64_t duration_ns;            // 0 for no limit
	bool has_own_allocators;         // named with --allocator
	bool leak_check, holders, resident;
	bool stacks, rss, mmap, regions, keep_root;
	uint64_t sample_bytes; // the mean distance between sampled bytes; 0 records every call
	uint64_t sample_seed;
	uint64_t max_size;           // of the trace; 0 or UINT64_MAX for no limit
	bool never_block;            // drop and count events, rather than hold the program
	bool python, python_objects; // the second records each object in Python's pool
	uint32_t max_frames;
	unsigned int fallbacks;
	struct debug_search debug_search;
};

// Whether the heap is searched for pointers.
static inline bool options_scan_heap(const struct record_options *options)
{
	return options->leak_check || options->holders;
}

// Adds the fallbacks in a comma-separated list. Reports an unknown name and returns false.
bool fallbacks_parse(const char *list, unsigned int *fallbacks);
