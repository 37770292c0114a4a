// Pairs the starts and stops of regions. A region belongs to the whole recording, not to the
// process that marked it. One that starts without a name takes the name of its stop.
#pragma once

#include "profile/metric.h"
#include "trace/event.h"
#include "trace/string_table.h"

enum {
	MAX_OPEN_REGIONS = 1024
};

// All the visits to one name, and the cost of the blocks that were allocated during them.
struct region {
	const char *name;
	uint64_t visits, wall_ns;
	struct costs costs; // only where region_has_metric holds
	struct variances variances;
	bool is_threaded; // two threads of one process allocated in it

	uint64_t live;
	double live_variance;
	uint32_t last_thread;
};

// The regions that were open at some moment, as a list that shares its tail with earlier ones. It
// is the index of its first link, plus one. 0 is the empty set.
typedef uint32_t region_set;

struct region_link {
	uint32_t name;
	region_set rest;
};

struct region_visit {
	uint32_t name; // 0 while it has none
	size_t ordinal;
	uint64_t start_ns;
	uint32_t pid;      // that started it
	region_set set;    // itself and the open visits before it; 0 until that is needed
	size_t first_link; // no link before this one refers to it
};

typedef VEC(bool) visit_flags; // by ordinal

struct regions {
	struct string_table names;
	VEC(struct region) list; // by name id, less one
	VEC(struct region_visit) open;
	size_t visit_count;
	uint32_t unfinished_pid; // of a process that never stopped its region, or 0
	struct region unnamed;   // the open visit that has no name yet
	VEC(struct region_link) links;

	const char *wanted_name;
	// Set as each visit stops, so a second reading knows them as they start.
	visit_flags wanted_visits;
	size_t wanted_open;
};

// A repeated start or a stray stop is ignored.
void regions_mark(struct regions *regions, const struct trace_event *event);
// Stops the regions that are still open.
void regions_finish(struct regions *regions, uint64_t end_ns);
region_set regions_open_set(struct regions *regions);
// Takes the first region off the set. NULL once it is empty.
struct region *regions_next_in(struct regions *regions, region_set *set);
bool region_has_metric(enum metric metric);
const struct region *regions_find(const struct regions *regions, const char *name);
void regions_free(struct regions *regions);
