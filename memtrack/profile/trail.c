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

// Reads a trail from step to step.
struct trail_reader {
	const struct trail *trail;
	size_t next;
	uint64_t live;
};

static uint32_t next_change(const struct trail_reader *reader)
{
	return reader->next < reader->trail->points.count
		       ? reader->trail->points.items[reader->next].step
		       : UINT32_MAX;
}

// No step with a change may be passed over.
static struct trail_point read_step(struct trail_reader *reader, uint32_t step)
{
	if (next_change(reader) != step)
		return (struct trail_point){step, reader->live, reader->live};
	reader->live = reader->trail->points.items[reader->next].live;
	return reader->trail->points.items[reader->next++];
}

void trail_sum(struct trail *sum, const struct trail *trail)
{
	struct trail_reader left = {sum, 0, sum->first}, right = {trail, 0, trail->first};
	struct trail result = {.first = sum->first + trail->first};

	vec_reserve(&result.points, MIN(sum->points.count + trail->points.count, TIMELINE_STEPS));
	for (uint32_t step; (step = MIN(next_change(&left), next_change(&right))) != UINT32_MAX;) {
		struct trail_point a = read_step(&left, step), b = read_step(&right, step);

		trail_add(&result, (struct trail_point){step, a.live + b.live, a.low + b.low});
	}
	trail_free(sum);
	*sum = result;
}

struct trail trail_rescaled(const struct trail *trail, struct time_scale from, struct time_scale to)
{
	struct trail result = {.first = trail->first};

	vec_for_each (point, &trail->points) {
		uint64_t step =
			(from.start_ns - to.start_ns + point->step * from.step_ns) / to.step_ns;

		trail_add(&result, (struct trail_point){MIN(step, TIMELINE_STEPS - 1), point->live,
							point->low});
	}
	return result;
}

uint64_t trail_at(const struct trail *trail, size_t step)
{
	size_t count = trail->points.count;

	while (count && trail->points.items[count - 1].step > step)
		count--;
	return count ? trail->points.items[count - 1].live : trail->first;
}

bool trail_often_dips(const struct trail *trail, size_t last)
{
	uint64_t live = trail->first;
	size_t dips = 0;

	vec_for_each (point, &trail->points) {
		dips += point->step && point->step <= last && point->low < live;
		live = point->live;
	}
	return dips >= 3;
}

void trail_expand(const struct trail *trail, struct full_trail *full)
{
	struct trail_reader reader = {trail, 0, trail->first};

	for (uint32_t step = 0; step < TIMELINE_STEPS; step++) {
		struct trail_point point = read_step(&reader, step);

		full->live[step] = point.live;
		full->low[step] = point.low;
	}
}
