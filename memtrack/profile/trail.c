#include "profile/trail.h"

void trail_add(struct trail *trail, struct trail_point point)
{
	struct trail_point *last =
		trail->points.count ? &trail->points.items[trail->points.count - 1] : NULL;
	uint64_t before = last ? last->live : trail->first;

	if (last && last->step == point.step) {
		last->live = point.live;
		last->low = MIN(last->low, point.low);
	} else if (point.live != before || point.low != before) {
		// Most trails have one or two points, and a vector's first block would hold eight.
		if (!trail->points.capacity) {
			trail->points.capacity = 2;
			trail->points.items = xcalloc(2, sizeof(point));
		}
		vec_push(&trail->points, point);
	}
}

void trail_coarsen(struct trail *trail, unsigned doublings)
{
	size_t count = TAKE(trail->points.count, 0);

	for (size_t i = 0; i < count; i++) {
		struct trail_point point = trail->points.items[i];

		point.step = (uint32_t)((uint64_t)point.step >> doublings);
		trail_add(trail, point);
	}
}

void full_trail_add(struct full_trail *sum, const struct trail *trail)
{
	uint64_t live = trail->first;

	for (size_t step = 0, next = 0; step < TIMELINE_STEPS; step++) {
		uint64_t low = live;

		if (next < trail->points.count && trail->points.items[next].step == step) {
			low = trail->points.items[next].low;
			live = trail->points.items[next++].live;
		}
		sum->live[step] += live;
		sum->low[step] += low;
	}
}
