#include "profile/balance.h"

#include <math.h>

// Ranks are a factor of two apart.
static uint64_t key_of_rank(const struct gain *gain, bool frees_blocks)
{
	uint64_t rank = (uint64_t)ilogb(fmax(gain->top.bytes, 8));

	return (uint64_t)gain->line << 32 | (uint64_t)frees_blocks << 31 | rank;
}

// It reaches further down than up, since the stacks that show a trend are a crowd's fastest.
static double gain_of_crowd(const struct balances *balances, const struct gain *gain)
{
	uint64_t own = key_of_rank(gain, gain->top.frees_blocks), bytes = 0;

	for (uint64_t key = own - 2; key <= own + 1; key++) {
		const struct map_slot *slot = map_find(&balances->crowds, key);

		bytes += slot ? slot->value : 0;
	}
	return (double)bytes;
}

static void balance_add(struct balance *sum, const uint64_t *live, double variance)
{
	for (size_t i = 0; i < BALANCE_MOMENTS; i++)
		sum->live[i] += (double)live[i];
	sum->variance += variance;
}

// Blocks that are there all the time add no chance to a difference.
static double bytes_in_flux(const struct trail *trail, size_t last, const uint64_t *live)
{
	double moved = 0, before = (double)live[0];

	vec_for_each (point, &trail->points) {
		if (point->step <= last / 8 || point->step > last)
			continue;
		moved += fabs((double)point->live - before);
		before = (double)point->live;
	}
	return fmin(moved, (double)(live[0] + live[1] + live[2]) / BALANCE_MOMENTS * 2);
}

struct gain balances_add(struct balances *balances, uint32_t line, const struct trail *trail,
			 double block_size)
{
	size_t last = balances->last;
	uint64_t live[BALANCE_MOMENTS] = {trail_at(trail, last / 8), trail_at(trail, last / 2),
					  trail_at(trail, last)};
	double bytes = (double)live[2] - (double)live[0];
	double variance = bytes_in_flux(trail, last, live) * block_size;
	struct gain gain = {bytes, line, bytes, {bytes, trail_often_dips(trail, last)}};
	struct map_slot *number = map_slot(&balances->line_numbers, line + 1ULL);

	if (!number->value) {
		vec_push(&balances->lines, (struct balance){0});
		number->value = balances->lines.count;
	}
	balance_add(&balances->lines.items[number->value - 1], live, variance);
	balance_add(&balances->heap, live, variance);
	map_slot(&balances->crowds, key_of_rank(&gain, true))->value +=
		excess_over(live[2], live[0]);
	if (!gain.top.frees_blocks)
		map_slot(&balances->crowds, key_of_rank(&gain, false))->value +=
			excess_over(live[2], live[0]);
	return gain;
}

void gain_add(struct gain *sum, const struct gain *gain)
{
	double all = sum->all + gain->all;

	if (sum->line == gain->line) {
		sum->on_line += gain->on_line;
		if (gain->top.bytes > sum->top.bytes)
			sum->top = gain->top;
	} else if (fabs(gain->on_line) >= fabs(sum->on_line)) {
		*sum = *gain;
	}
	sum->all = all;
}

static bool stays_level_despite(const struct balance *balance, double gain)
{
	double chance = 3 * sqrt(balance->variance);

	for (size_t i = 0; i < BALANCE_MOMENTS; i++)
		if (fabs(balance->live[i] - balance->live[(i + 1) % BALANCE_MOMENTS]) > chance)
			return false;
	return gain > 2 * chance;
}

enum growth_kind balances_judge(const struct balances *balances, const struct gain *gain,
				bool slows_down)
{
	bool is_on_line = fabs(gain->on_line - gain->all) < gain->all / 5;
	double crowd = is_on_line ? gain_of_crowd(balances, gain) : 0;
	// One neighbour, which gains under four times as much, makes no crowd.
	bool is_in_crowd = is_on_line && crowd > 5 * gain->all;
	double bytes = is_in_crowd ? crowd : gain->all;
	uint64_t number = map_find(&balances->line_numbers, gain->line + 1ULL)->value;

	if (is_on_line && stays_level_despite(&balances->lines.items[number - 1], bytes))
		return GROWTH_TURNOVER;
	if (!stays_level_despite(&balances->heap, bytes))
		return GROWTH_REAL;
	// Any other may be a leak, while something unrelated drains.
	return slows_down || is_in_crowd ? GROWTH_TURNOVER : GROWTH_UNDECIDED;
}

void balances_free(struct balances *balances)
{
	vec_free(&balances->lines);
	map_free(&balances->line_numbers);
	map_free(&balances->crowds);
}
