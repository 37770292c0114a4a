// A trail is one stack's live bytes over time, in the time steps of timeline.h. Only the steps in
// which the bytes changed are kept, so a stack that allocates once, or only briefly, takes little
// memory.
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

// Points must come in order. One for the same step as the last is merged with it.
void trail_add(struct trail *trail, struct trail_point point);
// For when the steps become 2^doublings times as long.
void trail_coarsen(struct trail *trail, unsigned doublings);
void full_trail_add(struct full_trail *sum, const struct trail *trail);
