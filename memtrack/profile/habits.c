#include "profile/habits.h"

enum {
	FEWEST_REGROWTHS = 8,
	FEWEST_REPEATS = 1000,
	FEWEST_LARGE_REPEATS = 50,
	LARGE = 64 << 10,
	LARGEST_FOR_THE_STACK = 1024,
	MOST_BUFFERS = 2,
};

void whereabouts_add(struct whereabouts *sum, struct whereabouts more)
{
	if (sum->process == NO_PROCESS)
		*sum = more;
	else if (more.process != NO_PROCESS)
		sum->has_others |= more.has_others || more.process != sum->process;
}

static void regrowth_add(struct regrowth *sum, const struct regrowth *more)
{
	sum->calls += more->calls;
	sum->old_bytes += more->old_bytes;
	sum->leaps += more->leaps;
}

void habits_add(struct habits *sum, const struct habits *more)
{
	sum->smallest = MIN(sum->smallest, more->smallest);
	sum->largest = MAX(sum->largest, more->largest);
	sum->most_blocks += more->most_blocks;
	sum->held_ns += more->held_ns;
	regrowth_add(&sum->by_realloc, &more->by_realloc);
	regrowth_add(&sum->by_copy, &more->by_copy);
	whereabouts_add(&sum->latest, more->latest);
	whereabouts_add(&sum->at_peak, more->at_peak);
	whereabouts_add(&sum->lost, more->lost);
}

// A cache of blocks of random sizes also replaces a smaller one half of the time.
static bool is_chain(const struct regrowth *regrowth, uint64_t count)
{
	return regrowth->calls >= FEWEST_REGROWTHS && regrowth->calls >= count - count / 5 * 2;
}

enum pattern habits_pattern(const struct habits *habits, const struct costs *costs)
{
	uint64_t count = costs->of[METRIC_COUNT];

	if (is_chain(&habits->by_realloc, count))
		return PATTERN_REALLOC_CHAIN;
	if (is_chain(&habits->by_copy, count))
		return PATTERN_COPY_CHAIN;
	if (count < (habits->smallest >= LARGE ? FEWEST_LARGE_REPEATS : FEWEST_REPEATS) ||
	    habits->by_realloc.calls > count / 10)
		return PATTERN_NONE;
	if (costs->of[METRIC_TEMPORARY] >= count - count / 100 &&
	    habits->largest <= LARGEST_FOR_THE_STACK)
		return PATTERN_SMALL_SCRAP;
	return habits->most_blocks <= MOST_BUFFERS ||
			       costs->of[METRIC_TEMPORARY] >= count - count / 100
		       ? PATTERN_ONE_BUFFER
		       : PATTERN_NONE;
}
