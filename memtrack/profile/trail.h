// A trail is a value over time, such as one stack's live bytes, in up to TIMELINE_STEPS steps of
// equal length. Only the steps in which the value changed are kept, so a stack that allocates once,
// or only briefly, takes little memory.
#pragma once

#include "profile/timeline.h"
#include "util/vec.h"

struct trail_point {
	uint32_t step;
	uint64_t live; // at the end of the step
	uint64_t low;  // the least during it
};

struct trail {
	uint64_t first; // the live bytes before step 0
	VEC(struct trail_point) points;
};

// A trail with a value for every step.
struct full_trail {
	uint64_t live[TIMELINE_STEPS], low[TIMELINE_STEPS];
};

// When a trail's step 0 begins, and how long each step is.
struct time_scale {
	uint64_t start_ns, step_ns;
};

// Points must come in order. One for the same step as the last is merged with it.
void trail_add(struct trail *trail, struct trail_point point);
// Adds `trail` to `sum`, step by step.
void trail_sum(struct trail *sum, const struct trail *trail);
// A copy in other steps, which start no later and are no shorter. The caller frees it.
struct trail trail_rescaled(const struct trail *trail, struct time_scale from,
			    struct time_scale to);
// The value at the end of a step.
uint64_t trail_at(const struct trail *trail, size_t step);
// Whether it falls below what it held before in several of the steps up to `last`.
bool trail_often_dips(const struct trail *trail, size_t last);
void trail_expand(const struct trail *trail, struct full_trail *full);

static inline uint64_t trail_gain(const struct full_trail *trail, size_t from, size_t to)
{
	return excess_over(trail->live[to], trail->live[from]);
}

static inline void trail_free(struct trail *trail)
{
	vec_free(&trail->points);
}
