// What a trace adds up to. Every view but the event streams is made from this.
#pragma once

#include "profile/metric.h"
#include "profile/regions.h"
#include "profile/timeline.h"
#include "trace/reader.h"

// Which allocations, mappings and samples count. The rest are treated as if they had not
// happened, so the peak is that of the selection. Zero and NULL select everything.
struct filter {
	uint32_t pid, tid;
	const char *process;  // the base name of argv[0]
	const char *module;   // the path, base name or base name up to a dot, of any frame
	const char *function; // part of the name of any frame
	const char *region;
	const struct suppressions *suppressions;
};

struct totals {
	struct costs costs;
	uint64_t frees, leaked_allocations;
	uint64_t suppressed_bytes, suppressed_allocations;
	uint64_t mappings, mapped_bytes;
	uint64_t peak_rss_bytes; // of any one process
	uint64_t user_ns, system_ns;
};

// A process's resident memory at the highest RSS event, and its heap at that moment.
struct rss_reading {
	uint64_t anon, file, shared, heap;
};

#define NO_PROCESS UINT32_MAX

struct process {
	uint32_t pid;
	uint32_t parent;  // an index, or NO_PROCESS
	const char *argv; // of its last exec, or its parent's; each argument ends with a NUL
	size_t argv_size;
	const char *unseen; // why its allocations could not be seen, or NULL
	uint64_t start_ns, end_ns;
	bool exited;
	bool listed; // the filter selected it at some time
	int status;
	struct totals totals;
	struct rss_reading highest_rss;
};

struct stack_costs {
	uint32_t stack;
	struct costs costs;
};

// Class N holds the sizes above 2^(N-1), up to 2^N. The first class used also holds all below it.
enum {
	FIRST_SIZE_CLASS = 4,
	SIZE_CLASSES = 65
};

struct size_class {
	uint64_t allocations, bytes;
};

static inline uint64_t size_class_limit(int class)
{
	return class < 64 ? 1ULL << class : UINT64_MAX;
}

struct suppression_hits {
	const char *pattern;
	uint64_t allocations, bytes;
};

struct profile {
	const char *path;
	const struct filter *filter;
	const struct trace_info *info;
	const struct trace_names *names;
	const struct trace_outcome *outcome;

	struct totals totals;
	uint64_t peak_ns;         // when the heap first reached its peak
	uint64_t truncated_calls; // allocations or samples whose stacks stop short
	bool thread_seen;         // filter->tid had an event
	VEC(struct stack_costs) stacks;
	VEC(struct process) processes; // parents before their children
	VEC(struct suppression_hits) suppressed;
	struct size_class sizes[SIZE_CLASSES];
	struct timeline timeline;
	struct regions regions;
	VEC(char *) owned_text;
};

static inline bool profile_has(const struct profile *profile, enum metric metric)
{
	return profile->info->flags & metrics[metric].trace_flag;
}

static inline bool profile_is_complete(const struct profile *profile)
{
	return !profile->outcome->incomplete[0];
}

static inline uint64_t rss_total(const struct rss_reading *rss)
{
	return rss->anon + rss->file + rss->shared;
}

// Logs how to record the metric when the trace lacks it.
bool profile_require(const struct profile *profile, enum metric metric);
enum metric profile_default_metric(const struct profile *profile);
// Of the selected region if there is one, else of the recording.
uint64_t profile_wall_ns(const struct profile *profile);
// The recorded command, or an empty process when the trace has no events.
const struct process *profile_command(const struct profile *profile);
size_t profile_listed_processes(const struct profile *profile);
void profile_free(struct profile *profile);
