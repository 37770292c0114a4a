// Memory over time in a fixed number of points. Each holds the highest values of its interval, so
// no peak is missed; when they run out, neighbours merge and the interval doubles.
#pragma once

#include "util/base.h"

enum series {
	SERIES_HEAP,
	SERIES_RSS,
	SERIES_MAPPED,
	SERIES_KINDS
};

enum {
	TIMELINE_POINTS = 1024
};

struct timeline {
	uint64_t start_ns, interval_ns;
	uint64_t last_point_end_ns;
	size_t count;
	uint64_t now[SERIES_KINDS];
	uint64_t points[TIMELINE_POINTS][SERIES_KINDS];
};

void timeline_init(struct timeline *timeline, uint64_t start_ns);
void timeline_extend(struct timeline *timeline, uint64_t time_ns);

static inline void timeline_advance(struct timeline *timeline, uint64_t time_ns)
{
	if (time_ns >= timeline->last_point_end_ns)
		timeline_extend(timeline, time_ns);
}

// Returns the new value.
static inline uint64_t timeline_raise(struct timeline *timeline, enum series series, uint64_t bytes)
{
	uint64_t *highest = &timeline->points[timeline->count - 1][series];

	timeline->now[series] += bytes;
	*highest = MAX(*highest, timeline->now[series]);
	return timeline->now[series];
}

static inline void timeline_lower(struct timeline *timeline, enum series series, uint64_t bytes)
{
	timeline->now[series] -= bytes;
}
