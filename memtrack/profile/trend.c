// A trail is judged by its "floor". The floor at a given moment is the least that the trail holds
// from then to the end. It is flat for a start-up table or a full cache. For a buffer that is
// filled and emptied again and again (a sawtooth), it is flat until the last filling. Only a leak's
// floor keeps rising, however small the leak is compared with the rest of the heap.
//
// That settles it for a trail that hardly ever falls, which may rise steadily, in a few stairs, or
// by doubling. The floor of one that goes up and down rises towards the end by chance alone, so
// there the rise must also stand out from the noise.
//
// So a trail rises if one of these holds:
//
// - It hardly ever falls, and its floor rises in each quarter of the second half of the time, or of
//   the last quarter. Five or more separate rises also count, if they go on to the end.
// - It goes up and down, but its low points rise by more than chance could explain (a t-test).
// - It has grown three times by about the same factor, and at the pace at which it was filled it
//   would not be full again yet.
#include "profile/trend.h"

#include <math.h>

enum {
	PARTS = 4,         // of a stretch of time; the floor must rise in each
	FEWEST_STEPS = 32, // to judge by
	FEWEST_STAIRS = 5,
	DOUBLINGS = 3, // by which a container is judged
	MOST_SEGMENTS = 14,
};

struct history {
	const struct full_trail *trail;
	uint64_t floor[TIMELINE_STEPS];
	size_t last;
	double block_size;
};

// The steps from `first` to the history's last.
struct stretch {
	const struct history *history;
	size_t first;
};

static void find_floor(uint64_t *floor, const uint64_t *values, size_t last)
{
	uint64_t least = UINT64_MAX;

	for (size_t step = last + 1; step--;)
		floor[step] = least = MIN(least, values[step]);
}

static size_t boundary(struct stretch stretch, size_t part, size_t parts)
{
	return stretch.first + (stretch.history->last - stretch.first) * part / parts;
}

static double rise(struct stretch stretch, size_t from_part, size_t to_part, size_t parts)
{
	const uint64_t *floor = stretch.history->floor;

	return (double)(floor[boundary(stretch, to_part, parts)] -
			floor[boundary(stretch, from_part, parts)]);
}

// The last part is left out of the mean, since it may hold the last tooth of a sawtooth.
static bool rises_in_each(struct stretch stretch, size_t parts)
{
	double mean = rise(stretch, 0, parts - 1, parts) / (double)(parts - 1);

	for (size_t part = 0; part < parts; part++)
		if (rise(stretch, part, part + 1, parts) <= mean / 8)
			return false;
	return true;
}

// A cache that is nearly full still rises, but ever more slowly.
static bool levels_off(const struct history *history)
{
	struct stretch all = {history, 0};
	double early = rise(all, 2, 4, 8), middle = rise(all, 4, 6, 8),
	       late = fmin(rise(all, 5, 7, 8), rise(all, 6, 8, 8));

	return middle < early * 0.5 && late < middle * 0.75;
}

static double largest_fall(struct stretch stretch)
{
	const struct history *history = stretch.history;
	const uint64_t *live = history->trail->live;
	uint64_t fall = 0;

	for (size_t step = stretch.first; step < history->last; step++)
		fall = MAX(fall, excess_over(live[step], history->floor[step + 1]));
	return (double)fall;
}

static bool was_as_high_before(struct stretch stretch)
{
	const struct history *history = stretch.history;
	const uint64_t *live = history->trail->live;

	// The steps miss the very top of a tooth, by up to one step's rise or so.
	double margin = rise(stretch, 0, 1, 1) / 2;

	for (size_t step = 0; step < stretch.first; step++)
		if ((double)live[step] + margin >= (double)live[history->last])
			return true;
	return false;
}

// N blocks that come and go at random wander by the square root of N.
static double wandering(const struct history *history, double live)
{
	return sqrt(history->block_size * live);
}

// A stretch is smooth if it rises by far more than the trail has fallen, there or before it.
static bool is_smooth(struct stretch stretch)
{
	const struct history *history = stretch.history;
	double fall = largest_fall((struct stretch){history, history->last / 8});
	double total = rise(stretch, 0, 1, 1);

	return !fall || (total > 8 * fall && rise(stretch, 2, 3, 3) > 2 * fall &&
			 total > 3 * wandering(history, (double)history->floor[history->last]));
}

// Cuts the stretch into segments, and takes the least value of each. Returns the bytes a step by
// which those rise, if Student's t for their differences exceeds `least_t`, and if the rise has not
// faded by the end. Even a random walk seldom passes that test.
static double rise_through_noise(struct stretch stretch, size_t segments, double least_t)
{
	const struct history *history = stretch.history;
	double lows[MOST_SEGMENTS], scatter = 0, count = (double)segments - 1;

	for (size_t i = 0; i < segments; i++) {
		lows[i] = INFINITY;
		for (size_t step = boundary(stretch, i, segments);
		     step <= boundary(stretch, i + 1, segments); step++)
			lows[i] = fmin(lows[i], (double)history->trail->low[step]);
	}

	double total = lows[segments - 1] - lows[0], mean = total / count;
	size_t late = (segments + 2) / 4;

	for (size_t i = 1; i < segments; i++)
		scatter += pow(lows[i] - lows[i - 1] - mean, 2);
	if (total <= 4 * wandering(history, lows[segments - 1]) ||
	    mean <= least_t * sqrt(scatter / (count - 1) / count) ||
	    lows[segments - 1] - lows[segments - 1 - late] < 0.4 * mean * (double)late)
		return 0;
	return mean * (double)segments / (double)(history->last - stretch.first);
}

// Returns the bytes a step by which the stretch rises, or 0 if it does not, or may by chance.
static double steady_rise(struct stretch stretch)
{
	if (!rises_in_each(stretch, PARTS))
		return 0;
	if (is_smooth(stretch))
		return rise(stretch, 0, 1, 1) / (double)(stretch.history->last - stretch.first);
	return rise_through_noise(stretch, 8, 4);
}

// A slow rise needs most of the trail to stand out, and a sawtooth needs a tooth in each segment.
static double rise_slowly(const struct history *history)
{
	struct stretch most = {history, history->last / 8};
	struct stretch all = {history, 0};

	// Segments this long would not show that a cache has filled meanwhile.
	if (rise(all, 6, 8, 8) < rise(all, 2, 6, 8) / 5 ||
	    rise(all, 5, 7, 8) < rise(all, 1, 5, 8) / 5)
		return 0;
	return rise_through_noise(most, MOST_SEGMENTS, 4) ?: rise_through_noise(most, 6, 6);
}

// Tries the last half, and then, for a leak that began late, the last quarter.
static double rise_steadily(const struct history *history)
{
	struct stretch half = {history, history->last / 2};
	struct stretch quarter = {history, history->last * 3 / 4};
	bool rose_earlier = history->floor[half.first] > history->floor[half.first / 2];
	double rate = rose_earlier || !was_as_high_before(half) ? steady_rise(half) : 0;

	if (rate || was_as_high_before(quarter))
		return rate;
	// A cache that fills ever more slowly has made most of its rise before.
	return rise(quarter, 0, 1, 1) > rise(half, 0, 1, 2) ? steady_rise(quarter) : 0;
}

// The moments at which a floor rises. Rises in neighbouring steps are one stair.
struct stairs {
	struct stair {
		double step, before, after;
	} of[TIMELINE_STEPS];
	size_t count;
};

static double height(const struct stair *stair)
{
	return stair->after - stair->before;
}

static void find_stairs(struct stairs *stairs, const uint64_t *floor, size_t last)
{
	stairs->count = 0;
	for (size_t step = 1; step <= last; step++) {
		if (floor[step] == floor[step - 1])
			continue;
		if (step < 2 || floor[step - 1] == floor[step - 2])
			stairs->of[stairs->count++] =
				(struct stair){(double)step, (double)floor[step - 1], 0};
		stairs->of[stairs->count - 1].after = (double)floor[step];
	}
}

// A leak that happens seldom, or in bursts. The stairs must go on
// to the end, without getting much lower or much further apart.
static double rise_in_stairs(const struct history *history)
{
	struct stretch most = {history, history->last / 8};
	struct stairs stairs;
	double longest_wait = 0, highest = 0;
	size_t count = 0, late = 0, half = history->last / 2;

	find_stairs(&stairs, history->floor, history->last);
	for (size_t i = 1; i < stairs.count; i++) {
		double step = stairs.of[i].step;

		if (step <= (double)most.first)
			continue;
		count++;
		highest = fmax(highest, height(&stairs.of[i]));
		late += step > (double)half;
		longest_wait = fmax(longest_wait, step - stairs.of[i - 1].step);
	}
	if (count < FEWEST_STAIRS || late < 2 || !is_smooth(most))
		return 0;

	double start = (double)history->floor[most.first],
	       end = (double)history->floor[history->last];
	double middle = (double)history->floor[half];

	if ((double)history->last - stairs.of[stairs.count - 1].step > 1.25 * longest_wait + 1 ||
	    highest > (end - start) / 3 || rise(most, 2, 3, 3) < (end - start) / 8 ||
	    end - middle < (middle - start) / 4 || middle - start < (end - middle) / 4)
		return 0;
	return (end - start) / (double)(history->last - most.first);
}

// A container grows when it is full. Between two stairs it therefore took in as much as the first
// of them had made room for.
static double fill_rate(const struct stair *stair)
{
	return height(stair) / (stair[1].step - stair->step);
}

// Whether the last rate is about that before it. A buffer that is made to fit the largest request
// so far also grows by factors, but ever more seldom.
static bool keeps_pace(const struct stairs *stairs, double rate)
{
	for (size_t i = excess_over(stairs->count, DOUBLINGS + 1); i + 2 < stairs->count; i++) {
		// The first array that is seen may replace an unknown one, of up to half its size.
		double slack = (stairs->of[i].before ? 1.6 : 3) *
			       (i + DOUBLINGS < stairs->count ? 1.5 : 1);

		if (rate * slack < fill_rate(&stairs->of[i]))
			return false;
	}
	return true;
}

// Whether the trail keeps to its floor from a stair on, but for moments in which a table has both
// its old and its new array, and was never as high before as it is after the next stair.
static bool only_climbs(const struct history *history, const uint64_t *floor,
			const struct stair *from)
{
	const uint64_t *live = history->trail->live;
	size_t first = (size_t)from->step, above = 0;

	for (size_t step = 0; step < first; step++)
		if ((double)live[step] >= from[1].after * 0.9)
			return false;
	for (size_t step = first; step <= history->last; step++)
		above += (double)live[step] > (double)floor[step] * 1.05;
	return above * 4 <= history->last - first;
}

// A vector or hash table that grows by a factor, of 2 or any other. It is still growing if it has
// been filled at a steady rate, and at that rate would not be full again yet. The least value in a
// step is of no use here, since the old array may be freed before the new one is made.
static double rise_by_doubling(const struct history *history)
{
	uint64_t floor[TIMELINE_STEPS];
	struct stairs stairs;

	find_floor(floor, history->trail->live, history->last);
	find_stairs(&stairs, floor, history->last);
	if (stairs.count < DOUBLINGS)
		return 0;

	const struct stair *top = &stairs.of[stairs.count - 1], *first = top - (DOUBLINGS - 1);
	double rate = fill_rate(top - 1), factor = top->after / top->before;
	double earlier_factor = top[-1].after / top[-1].before;

	if (factor < 1.1 || fabs(log(log(factor) / log(earlier_factor))) > 0.25 ||
	    top->step - first->step < (double)history->last / 10 || !keeps_pace(&stairs, rate) ||
	    (double)history->last - top->step > 1.25 * height(top) / rate + 2 ||
	    !only_climbs(history, floor, first))
		return 0;
	// The last two stairs may be close by chance.
	return fmin(rate, (top->before - first->before) / (top->step - first->step));
}

double trend_rise(const struct full_trail *trail, size_t last, double block_size)
{
	struct history history = {.trail = trail, .last = last, .block_size = block_size};

	if (last + 1 < FEWEST_STEPS || trail->live[last] <= trail->low[last / 8])
		return 0;
	find_floor(history.floor, trail->low, last);
	return (levels_off(&history) ? 0 : rise_steadily(&history) ?: rise_in_stairs(&history) ?: rise_slowly(&history))
		       ?: rise_by_doubling(&history);
}

double trend_fall(const struct full_trail *trail, size_t last)
{
	size_t first = last / 2;

	for (size_t part = 0; part < PARTS; part++)
		if (trail->live[first + (last - first) * (part + 1) / PARTS] >=
		    trail->live[first + (last - first) * part / PARTS])
			return 0;
	return (double)(trail->live[first] - trail->live[last]) / (double)(last - first);
}

bool trend_slows(const struct full_trail *trail, size_t last, double block_size)
{
	// Four eighths are compared with the three before them.
	double scale = 4.0 / 3;
	double early = (double)trail_gain(trail, last / 8, last / 2);
	double late = (double)trail_gain(trail, last / 2, last);

	return early * scale - late > 3 * sqrt(block_size * (early * scale * scale + late));
}
