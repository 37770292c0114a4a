// What a stack can cost.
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
	METRIC_KINDS,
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
	uint32_t trace_flag;     // what a trace needs to have it
	const char *recorded_by; // the command that makes such a trace
};

extern const struct metric_info metrics[METRIC_KINDS];

struct costs {
	uint64_t of[METRIC_KINDS];
};

#define for_each_metric(name) for (enum metric name = 0; (name) < METRIC_KINDS; (name)++)

// Logs the choices when the name is none of them.
bool metric_parse(const char *name, enum metric *metric);

static inline void costs_add(struct costs *sum, const struct costs *costs)
{
	for_each_metric (metric)
		sum->of[metric] += costs->of[metric];
}
