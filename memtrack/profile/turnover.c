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
	// Of the stacks that may be replacing them. The latter is by seems_a_cache().
	double gain_on_line, gain_elsewhere[2];
};

// Of the stacks that fall, by their lines.
struct losses {
	struct loss *of; // counts from 1, since the first stays empty
	struct map number_of_line;
	VEC(struct loss *) largest;
};

enum {
	MOST_SIZE_FACTOR = 4,        // between a cache's old and new entries
	LEAST_SURE_GAIN = 256 << 10, // of RSS
	MOST_TRIES = 16,
};

// While a full cache is being replaced, the stack of its new entries rises. It gains blocks about
// as fast as the old ones go, which a slow leak beside it does not.
static bool replaces(const struct growing_stack *stack, struct loss *loss)
{
	if (stack->blocks_per_second <= loss->total / 10 ||
	    loss->left < stack->blocks_per_second * 0.6 ||
	    (loss->bytes &&
	     stack->blocks_per_second * stack->block_size > MOST_SIZE_FACTOR * loss->bytes))
		return false;
	loss->left -= stack->blocks_per_second;
	return true;
}

static struct loss earlier_loss(const struct life *life, size_t last)
{
	struct full_trail frees;
	size_t half = last / 2;

	trail_expand(&life->trails.items[LIFE_EARLIER_FREES].trail, &frees);

	double rate = (double)(frees.live[last] - frees.live[half]) * 1e9 /
		      (double)((last - half) * life->scale.step_ns);

	return (struct loss){.total = rate, .left = rate};
}

// A cache also overwrites entries that it has made since, and a leak frees nothing.
static int likeliest_cache_first(const void *left, const void *right)
{
	const struct growing_stack *a = left, *b = right;

	return b->frees_blocks - a->frees_blocks
		       ?: (a->blocks_per_second < b->blocks_per_second) -
				  (a->blocks_per_second > b->blocks_per_second);
}

static bool are_close(double a, double b)
{
	return a < b * 1.5 && b < a * 1.5;
}

static bool has_size_of(const struct growing_stack *stack, const struct loss *loss)
{
	return are_close(stack->block_size, loss->bytes / loss->total);
}

static bool seems_a_cache(const struct growing_stack *stack)
{
	return stack->frees_blocks || stack->slows_down;
}

static int most_bytes_first(const void *left, const void *right)
{
	const struct loss *a = *(struct loss *const *)left, *b = *(struct loss *const *)right;

	return (a->bytes < b->bytes) - (a->bytes > b->bytes);
}

static struct loss *loss_on_line(const struct losses *losses, const struct growing_stack *stack)
{
	const struct map_slot *slot = map_find(&losses->number_of_line, stack->line + 1ULL);

	return &losses->of[slot ? slot->value : 0];
}

static struct losses find_losses(const struct rising *rising)
{
	struct losses losses = {.of = xcalloc(rising->falling.count + 1, sizeof(struct loss))};

	vec_for_each (falling, &rising->falling) {
		struct map_slot *slot = map_slot(&losses.number_of_line, falling->line + 1ULL);

		if (!slot->value) {
			slot->value = losses.number_of_line.count;
			vec_push(&losses.largest, &losses.of[slot->value]);
		}

		struct loss *loss = &losses.of[slot->value];

		loss->left = loss->total += falling->blocks_per_second;
		loss->bytes += falling->bytes_per_second;
	}
	if (losses.largest.count)
		qsort(losses.largest.items, losses.largest.count, sizeof(struct loss *),
		      most_bytes_first);
	losses.largest.count = MIN(losses.largest.count, MOST_TRIES);
	vec_for_each (stack, &rising->stacks) {
		struct loss *on_line = loss_on_line(&losses, stack);

		on_line->gain_on_line += stack->blocks_per_second;
		vec_for_each (loss, &losses.largest)
			if (*loss != on_line && has_size_of(stack, *loss))
				(*loss)->gain_elsewhere[seems_a_cache(stack)] +=
					stack->blocks_per_second;
	}
	return losses;
}

// A queue that drains is no cache: little takes the place of its entries.
static bool replaces_on_line(const struct growing_stack *stack, struct losses *losses)
{
	struct loss *loss = loss_on_line(losses, stack);

	return (stack->frees_blocks || loss->gain_on_line >= loss->total / 3) &&
	       replaces(stack, loss);
}

// With no line in common, the stacks that seem a cache must make up for the loss, and no others.
static bool replaces_elsewhere(const struct growing_stack *stack, struct losses *losses)
{
	vec_for_each (each, &losses->largest) {
		struct loss *loss = *each;

		if (seems_a_cache(stack) && has_size_of(stack, loss) &&
		    loss->gain_on_line < loss->total / 2 &&
		    are_close(loss->gain_elsewhere[true], loss->total) &&
		    !are_close(loss->gain_elsewhere[false], loss->total) && replaces(stack, loss))
			return true;
	}
	return false;
}

// The old entries are from before the life began, or from a stack that falls.
static void mark_by_frees(const struct life *life, struct rising *rising)
{
	struct loss earlier = earlier_loss(life, rising->ends.working);
	struct losses losses = find_losses(rising);

	vec_for_each (stack, &rising->stacks) {
		stack->kind = stack->kind_by_balance;
		if (replaces_on_line(stack, &losses) ||
		    (!stack->shows_in_rss && replaces(stack, &earlier)))
			stack->kind = GROWTH_TURNOVER;
		else if (!stack->shows_in_rss && replaces_elsewhere(stack, &losses) &&
			 stack->kind != GROWTH_TURNOVER)
			stack->kind = stack->slows_down ? GROWTH_TURNOVER : GROWTH_UNDECIDED;
	}
	free(losses.of);
	map_free(&losses.number_of_line);
	vec_free(&losses.largest);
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
