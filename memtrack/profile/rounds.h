// Paired measurements of two commands, and whether their difference is more than noise.
#pragma once

#include "profile/threshold.h"

enum measure {
	MEASURE_WALL,
	MEASURE_USER,
	MEASURE_SYSTEM,
	MEASURE_RSS,
	MEASURE_KINDS
};
enum side {
	SIDE_BASE,
	SIDE_HEAD,
	SIDES
};

// With fewer, even winning every round would be luck more than one time in twenty.
enum {
	FEWEST_TELLING_ROUNDS = 6
};

extern const struct subject measures[MEASURE_KINDS];

struct round {
	uint64_t values[SIDES][MEASURE_KINDS];
};

struct comparison {
	uint64_t medians[SIDES];
	size_t wins[SIDES]; // rounds in which a side's value was the lower
	double p_value;     // two-sided, by Wilcoxon's signed-rank test
	bool stands_out;    // p < 0.05
};

// The side that runs first alternates, so that drift and warm caches favour neither.
static inline enum side round_first_side(size_t round)
{
	return round % 2 ? SIDE_HEAD : SIDE_BASE;
}

struct comparison rounds_compare(const struct round *rounds, size_t count, enum measure measure);
// The medians must trip the rule, and the change must stand out.
bool comparison_trips(const struct comparison *comparison, const struct threshold *rule);
