// The metrics by which stacks are measured, such as peak, leaked and count, with their names and
// units.
#pragma once

#include "util/base.h"

enum metric {
	METRIC_PEAK,
	METRIC_LEAKED,
	METRIC_ALLOCATED,
	METRIC_COUNT,
	METRIC_TEMPORARY,
	METRIC_MAPPED,
	METRIC_SAMPLES,
	METRIC_LIVE,
	METRIC_GROWTH,
	METRIC_UNREACHABLE,
	METRIC_INDIRECT, // the part of `unreachable` that other lost blocks point to
	METRIC_CYCLIC,   // the part of `unreachable` that only its own cycles point to
	METRIC_RESIDENT,
	METRIC_PINNED,
	METRIC_RESIDENT_MAPPED,
	METRIC_HELD,
	METRIC_KINDS,
	// JSON has a key for each metric up to this one, even if the trace lacks it.
	LAST_BASIC_METRIC = METRIC_SAMPLES,
};

enum unit {
	UNIT_BYTES,
	UNIT_COUNT,
	UNIT_NANOSECONDS,
	UNIT_SHARE
};

struct metric_info {
	const char *name;  // on the command line
	const char *key;   // in JSON
	const char *title; // in prose
	enum unit unit;
	uint32_t trace_flags;    // all that a trace needs to have it
	const char *recorded_by; // the command that makes such a trace
};

extern const struct metric_info metrics[METRIC_KINDS];

// Growth may be negative. It is kept in two's complement, so read it through cost_of.
struct costs {
	uint64_t of[METRIC_KINDS];
};

// The squared standard errors of the costs in a sampled trace.
struct variances {
	double of[METRIC_KINDS];
};

// Holds any cost, and any difference of two.
typedef __int128 wide;

#define for_each_metric(name) for (enum metric name = 0; (name) < METRIC_KINDS; (name)++)

// Logs the choices when the name is none of them.
bool metric_parse(const char *name, enum metric *metric);

static inline wide cost_of(const struct costs *costs, enum metric metric)
{
	return metric == METRIC_GROWTH ? (wide)(int64_t)costs->of[metric] : (wide)costs->of[metric];
}

// For graphs, which cannot draw what shrank.
static inline uint64_t positive_cost_of(const struct costs *costs, enum metric metric)
{
	return (uint64_t)MAX(cost_of(costs, metric), 0);
}

static inline void costs_add(struct costs *sum, const struct costs *costs)
{
	for_each_metric (metric)
		sum->of[metric] += costs->of[metric];
}

static inline void variances_add(struct variances *sum, const struct variances *variances)
{
	for_each_metric (metric)
		sum->of[metric] += variances->of[metric];
}
