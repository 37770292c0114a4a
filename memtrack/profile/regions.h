// Pairs the starts and stops of regions. A region belongs to the whole recording, not to the
// process that marked it. One that starts without a name takes the name of its stop.
#pragma once

#include "profile/metric.h"
#include "trace/event.h"
#include "trace/string_table.h"

enum {
	MAX_OPEN_REGIONS = 1024
};

// All the visits to one name.
struct region {
	const char *name;
	uint64_t visits, wall_ns;
	uint64_t allocations, allocated_bytes, samples;
};

struct region_visit {
	uint32_t name; // 0 while it has none
	size_t ordinal;
	uint64_t start_ns;
	struct costs costs_before;
};

typedef VEC(bool) visit_flags; // by ordinal

struct regions {
	struct string_table names;
	VEC(struct region) list; // by name id, less one
	VEC(struct region_visit) open;
	size_t visit_count;

	const char *wanted_name;
	// Set as each visit stops, so a second reading knows them as they start.
	visit_flags wanted_visits;
	size_t wanted_open;
};

// `so_far` is the running total of the recording. A repeated start or a stray stop is ignored.
void regions_mark(struct regions *regions, const struct trace_event *event,
		  const struct costs *so_far);
// Stops the regions that are still open.
void regions_finish(struct regions *regions, uint64_t end_ns, const struct costs *so_far);
const struct region *regions_find(const struct regions *regions, const char *name);
void regions_free(struct regions *regions);
