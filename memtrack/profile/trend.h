// Tells whether one trail of live bytes is still rising at a given step.
#pragma once

#include "profile/trail.h"

// A trail that changes in fewer steps than this cannot be told to rise.
enum {
	TREND_FEWEST_CHANGES = 4
};

// Both return bytes a step, or 0. `block_size` is what one block, or one sample, adds to the trail.
double trend_rise(const struct full_trail *trail, size_t last, double block_size);
double trend_fall(const struct full_trail *trail, size_t last);
// Whether it gains less in the second half than its earlier pace would give, beyond chance.
bool trend_slows(const struct full_trail *trail, size_t last, double block_size);
