// Decides whether a change between two sets of runs is larger than could be explained by the
// variation between runs, or by sampling noise.
#pragma once

#include "profile/metric.h"

// One figure in the runs of both sides.
struct change {
	wide base, head; // the means
	double scatter;  // the sum of each run's squared distance from its side's mean
	double noise;    // the variance that sampling gives the difference of the means
};

// The smallest change that stands out, in standard errors.
struct margins {
	double of_spread; // this one is scaled to multiply the square root of a scatter
	double of_noise;
};

// For `tests` figures that are judged together. Between equal sides, chance alone then gives any of
// them a growth that stands out about once in 1,000 comparisons.
struct margins margins_for(size_t base_runs, size_t head_runs, double tests);
// The size that the change must exceed to stand out; 0 for one exact run a side.
double change_margin(const struct change *change, struct margins margins);
bool change_stands_out(const struct change *change, struct margins margins);
