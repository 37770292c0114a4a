// The text of `memtrack top`, which is the same on a terminal and in a pipe.
#pragma once

#include "profile/activity.h"

struct top_view {
	const struct profile *profile;
	const struct activity *activity;
	enum activity_order order;
	const char *state; // such as "paused" or "ended"; may be empty
};

// A few lines on the whole recording.
void top_write_header(FILE *out, const struct top_view *top);
// A line of column titles, then one for each of `count` ranked functions, from `first` on.
void top_write_table(FILE *out, const struct top_view *top, size_t first, size_t count);
// The greatest stacks in which a function is innermost.
void top_write_stacks(FILE *out, const struct top_view *top, uint32_t function);
