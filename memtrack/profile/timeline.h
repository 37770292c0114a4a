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
	TIMELINE_POINTS = 1024,
	// What is kept for each stack is coarser: it has one step for this many points.
	POINTS_PER_STEP = 4,
	TIMELINE_STEPS = TIMELINE_POINTS / POINTS_PER_STEP,
};

struct timeline {
	uint64_t start_ns, interval_ns;
	uint64_t last_point_end_ns;
	size_t count;
	uint64_t now[SERIES_KINDS];
	uint64_t points[TIMELINE_POINTS][SERIES_KINDS];
};

// Starts it again from its present values, which are zero in a zeroed one.
void timeline_init(struct timeline *timeline, uint64_t start_ns);
void timeline_extend(struct timeline *timeline, uint64_t time_ns);

static inline uint64_t timeline_step_ns(const struct timeline *timeline)
{
	return timeline->interval_ns * POINTS_PER_STEP;
}

static inline uint32_t timeline_last_step(const struct timeline *timeline)
{
	return (uint32_t)(timeline->count - 1) / POINTS_PER_STEP;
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
