// A stack that gains blocks about as fast as earlier blocks are freed is turnover. A sampled attach
// does not have those frees, so it goes by anonymous RSS, which turnover leaves where it was. If
// the rising stacks together hold more than RSS has gained:
//
// - A stack that holds over four times the gain is turnover.
// - If the stacks that free nothing account for the gain, they are growing, and the others are
//   turnover.
// - Otherwise it cannot be told yet.
#include "profile/turnover.h"

#include <math.h>

// The blocks a second that older entries of a cache lose, and how much of that is unaccounted for.
struct loss {
	double total, left;
	double bytes; // a second; 0 if their sizes are not known
};

enum {
	MOST_SIZE_FACTOR = 4,        // between a cache's old and new entries
	LEAST_SURE_GAIN = 256 << 10, // of RSS
	MOST_TRIES = 16,
};

// While a full cache is being replaced, the stack of its new entries rises, or a crowd of them. It
// gains blocks about as fast as the old ones go, which a slow leak beside it does not.
static bool replaces(const struct growing_stack *stack, struct loss *loss)
{
	double own = stack->blocks_per_second, crowd = stack->crowd_blocks_per_second;
	// The rates of a crowd's members are too rough to use up the loss exactly.
	bool is_covered =
		loss->left >= own * 0.6 || (crowd >= 4 * own && loss->total >= crowd * 0.6);

	if (fmax(own, crowd) < loss->total / 10 || !is_covered ||
	    (loss->bytes && stack->bytes_per_second > MOST_SIZE_FACTOR * loss->bytes))
		return false;
	loss->left -= own;
	return true;
}

static struct loss earlier_loss(const struct life *life, size_t last)
{
	struct full_trail frees;
	size_t half = last / 2;

	trail_expand(&life->trails.items[LIFE_EARLIER_FREES].trail, &frees);

	double rate = (double)(frees.live[last] - frees.live[half]) * 1e9 /
		      (double)((last - half) * life->scale.step_ns);

	return (struct loss){rate, rate, 0};
}

// A cache also overwrites entries that it has made since, and a leak frees nothing.
static int likeliest_cache_first(const void *left, const void *right)
{
	const struct growing_stack *a = left, *b = right;

	return b->frees_blocks - a->frees_blocks
		       ?: (a->blocks_per_second < b->blocks_per_second) -
				  (a->blocks_per_second > b->blocks_per_second);
}

// The old entries are from before the life began, or from the same line under other callers.
static void mark_by_frees(const struct life *life, struct rising *rising)
{
	struct loss earlier = earlier_loss(life, rising->ends.working);
	AUTO_FREE struct loss *losses = xcalloc(rising->falling.count + 1, sizeof(*losses));
	struct map loss_of_label = {0}; // counts from 1, since losses[0] stays empty

	vec_for_each (falling, &rising->falling) {
		struct map_slot *slot = map_slot(&loss_of_label, falling->line + 1ULL);

		slot->value = slot->value ?: loss_of_label.count;
		losses[slot->value].left = losses[slot->value].total += falling->blocks_per_second;
		losses[slot->value].bytes += falling->bytes_per_second;
	}
	vec_for_each (stack, &rising->stacks) {
		const struct map_slot *slot = map_find(&loss_of_label, stack->line + 1ULL);

		stack->kind = replaces(stack, &losses[slot ? slot->value : 0]) ||
					      (!stack->shows_in_rss && replaces(stack, &earlier))
				      ? GROWTH_TURNOVER
				      : GROWTH_REAL;
	}
	map_free(&loss_of_label);
}

static double distance_from_rss(const growing_stacks *stacks, double rss_gain)
{
	vec_for_each (stack, stacks)
		rss_gain -= stack->kind == GROWTH_REAL ? (double)stack->live : 0;
	return fabs(rss_gain);
}

// The sizes of earlier blocks are unknown, so a leak may match their number by chance. But turnover
// leaves RSS where it was. So a stack is growing after all if that explains RSS much better.
static void check_against_rss(const struct life *life, struct rising *rising, double rss_gain)
{
	size_t tries = 0;

	vec_for_each (stack, &rising->stacks) {
		if (stack->kind != GROWTH_TURNOVER || (double)stack->live < LEAST_SURE_GAIN ||
		    tries++ == MOST_TRIES)
			continue;

		double distance = distance_from_rss(&rising->stacks, rss_gain);

		stack->shows_in_rss = true;
		mark_by_frees(life, rising);
		stack->shows_in_rss = distance_from_rss(&rising->stacks, rss_gain) < distance / 2;
		mark_by_frees(life, rising);
	}
}

// Whether RSS has gained enough to hold an estimate of `live` bytes, give or take its error.
static bool fits(double live, double rss_gain, double sample_bytes)
{
	return live - 2 * sqrt(live * sample_bytes) <= rss_gain * 1.1;
}

// Sampling does not see the frees of earlier blocks, but turnover leaves RSS where it was. Where
// more has risen than RSS has gained, some of it is turnover. A cache then gives itself away by
// also freeing entries that it made since the attach.
static void mark_by_rss(growing_stacks *stacks, double rss_gain, double sample_bytes)
{
	double all = 0, never_freed = 0;

	vec_for_each (stack, stacks) {
		if (rss_gain >= 0 && (double)stack->live > 4 * rss_gain)
			stack->kind = GROWTH_TURNOVER;
		if (stack->kind != GROWTH_REAL)
			continue;
		all += (double)stack->live;
		never_freed += stack->frees_blocks ? 0 : (double)stack->live;
	}
	if (rss_gain >= 0 && fits(all, rss_gain, sample_bytes))
		return;

	bool rest_fits = rss_gain >= 0 && fits(never_freed, rss_gain, sample_bytes);

	vec_for_each (stack, stacks) {
		if (stack->kind != GROWTH_REAL || (rest_fits && !stack->frees_blocks))
			continue;
		stack->kind = rest_fits && never_freed >= rss_gain / 2 ? GROWTH_TURNOVER
								       : GROWTH_UNDECIDED;
	}
}

double turnover_rss_gain(const struct process *process)
{
	const struct process_rss *rss = process->rss;

	if (!rss || rss->last_is_stale || !memcmp(&rss->first, &rss->last, sizeof(rss->first)))
		return -1;
	return fmax((double)rss->last.anon - (double)rss->first.anon, 0);
}

void turnover_mark(const struct profile *profile, const struct life *life, double rss_gain,
		   struct rising *rising)
{
	const struct process *process = &profile->processes.items[life->process];

	if (!rising->stacks.count)
		return;
	qsort(rising->stacks.items, rising->stacks.count, sizeof(struct growing_stack),
	      likeliest_cache_first);
	mark_by_frees(life, rising);
	if (process->attached && rss_gain > 0)
		check_against_rss(life, rising, rss_gain);
	if (profile_is_sampled(profile) && process->attached && !process->has_execed)
		mark_by_rss(&rising->stacks, rss_gain, (double)profile->info->sample_bytes);
}
