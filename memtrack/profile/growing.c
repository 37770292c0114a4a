// A stack is judged by its "floor". The floor at a given moment is the least that the stack holds
// from then to the end. It is flat for a start-up table or a full cache. For a buffer that is
// filled and emptied again and again (a sawtooth), it is flat until the last filling. Only a leak's
// floor keeps rising, however small the leak is compared with the rest of the heap.
#include "profile/growing.h"

#include <math.h>

enum {
	PARTS = 4,         // of a stretch of time; the floor must rise in each
	FEWEST_STEPS = 32, // to judge by
};

struct history {
	struct full_trail trail;
	uint64_t floor[TIMELINE_STEPS];
	size_t last;   // the last whole step before the end
	uint64_t live; // at the end
	double block_size;
};

// The steps from `first` to the history's last.
struct stretch {
	const struct history *history;
	size_t first;
};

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

// A cache that is nearly full still rises, but ever more slowly. The last part is left out of the
// mean, since it may hold the last tooth of a sawtooth.
static bool rises_in_each(struct stretch stretch, size_t parts)
{
	double mean = rise(stretch, 0, parts - 1, parts) / (double)(parts - 1);

	for (size_t part = 0; part < parts; part++)
		if (rise(stretch, part, part + 1, parts) <= mean / 4)
			return false;
	return true;
}

static double largest_fall(struct stretch stretch)
{
	const struct history *history = stretch.history;
	uint64_t fall = 0;

	for (size_t step = stretch.first; step < history->last; step++)
		fall = MAX(fall, history->trail.live[step] -
					 MIN(history->trail.live[step], history->floor[step + 1]));
	return (double)fall;
}

static bool was_as_high_before(struct stretch stretch)
{
	const struct history *history = stretch.history;

	// The steps miss the very top of a tooth, by up to one step's rise or so.
	double margin = rise(stretch, 0, 1, 1) / 4;

	for (size_t step = 0; step < stretch.first; step++)
		if ((double)history->trail.live[step] + margin >= (double)history->live)
			return true;
	return false;
}

// Returns the bytes a step by which the stretch rises, or 0 if it does not, or may by chance.
static double steady_rise(struct stretch stretch)
{
	const struct history *history = stretch.history;
	double total = rise(stretch, 0, 1, 1), fall = largest_fall(stretch);

	if (!rises_in_each(stretch, PARTS))
		return 0;
	if (total > 8 * fall)
		return total / (double)(history->last - stretch.first);

	// N blocks that come and go at random wander by the square root of N.
	double wandering = sqrt(history->block_size * (double)history->live);

	if (total <= 3 * wandering || (total <= 2 * fall && !rises_in_each(stretch, 2 * PARTS)))
		return 0;
	return rise(stretch, 0, PARTS - 1, PARTS) /
	       (double)(boundary(stretch, PARTS - 1, PARTS) - stretch.first);
}

// Tries the last half, and then, for a leak that began late, the last quarter.
static double rise_per_step(struct history *history)
{
	uint64_t least = history->live;

	for (size_t step = history->last + 1; step--;)
		history->floor[step] = least = MIN(least, history->trail.low[step]);

	struct stretch half = {history, history->last / 2};
	struct stretch quarter = {history, history->last * 3 / 4};
	bool rose_earlier = history->floor[half.first] > history->floor[half.first / 2];
	double rate = rose_earlier || !was_as_high_before(half) ? steady_rise(half) : 0;

	if (rate || was_as_high_before(quarter) || !rises_in_each(quarter, PARTS))
		return rate;
	// A cache that fills ever more slowly has made most of its rise before.
	return rise(quarter, 0, 1, 1) >
			       (double)(history->floor[quarter.first] - history->floor[half.first])
		       ? steady_rise(quarter)
		       : 0;
}

// Returns the bytes a step by which the last half falls, or 0 unless it does in each part.
static double fall_per_step(const struct history *history)
{
	struct stretch half = {history, history->last / 2};
	const uint64_t *live = history->trail.live;

	for (size_t part = 0; part < PARTS; part++)
		if (live[boundary(half, part + 1, PARTS)] >= live[boundary(half, part, PARTS)])
			return 0;
	return (double)(live[half.first] - live[history->last]) /
	       (double)(history->last - half.first);
}

static int compare_blocks(const void *left, const void *right)
{
	const struct growing_stack *a = left, *b = right;

	return (a->blocks_per_second < b->blocks_per_second) -
	       (a->blocks_per_second > b->blocks_per_second);
}

static int compare_bytes(const void *left, const void *right)
{
	const struct growing_stack *a = left, *b = right;

	if (a->bytes_per_second != b->bytes_per_second)
		return a->bytes_per_second < b->bytes_per_second ? 1 : -1;
	return (a->node > b->node) - (a->node < b->node);
}

// The blocks a second that older entries of a cache lose, and how much of that is unaccounted for.
struct loss {
	double total, left;
};

// While a full cache is being replaced, the stack of its new entries rises. It gains blocks about
// as fast as the old ones go, which a slow leak beside it does not.
static bool replaces(const struct growing_stack *stack, struct loss *loss)
{
	if (stack->blocks_per_second < loss->total / 10 ||
	    loss->left < stack->blocks_per_second * 0.6)
		return false;
	loss->left -= stack->blocks_per_second;
	return true;
}

static struct loss earlier_loss(const struct profile *profile, size_t last)
{
	struct full_trail frees = {0};
	size_t half = last / 2;

	full_trail_add(&frees, &profile->earlier_frees);

	double rate = (double)(frees.live[last] - frees.live[half]) * 1e9 /
		      (double)((last - half) * timeline_step_ns(&profile->timeline));

	return (struct loss){rate, rate};
}

// Sampling does not see the frees of earlier blocks, but turnover leaves RSS where it was.
static void mark_sampled_turnover(const struct profile *profile, growing_stacks *stacks)
{
	double gained = 0;

	vec_for_each (process, &profile->processes) {
		const struct process_rss *rss = process->rss;

		if (!process->listed || !process->attached ||
		    !process->totals.costs.of[METRIC_LIVE])
			continue;
		if (!rss || !memcmp(&rss->first, &rss->last, sizeof(rss->first)))
			return;
		gained += fmax((double)rss->last.anon - (double)rss->first.anon, 0);
	}
	vec_for_each (stack, stacks)
		stack->is_turnover |= (double)stack->live > 4 * gained;
}

static int compare_nodes(const void *left, const void *right, void *nodes_pointer)
{
	const uint32_t *nodes = nodes_pointer;
	uint32_t a = nodes[*(const uint32_t *)left], b = nodes[*(const uint32_t *)right];

	return (a > b) - (a < b);
}

// `members` are the indexes of all the profile's stacks that have one node. The rates are negative
// for a stack that falls steadily.
static void judge(const struct profile *profile, const uint32_t *members, size_t count, size_t last,
		  struct growing_stack *result)
{
	struct costs costs = {0};
	size_t points = 0;
	uint64_t blocks = 0;

	for (size_t i = 0; i < count; i++) {
		costs_add(&costs, &profile->stacks.items[members[i]].costs);
		blocks += profile->stacks.items[members[i]].live_blocks;
		points += profile->stacks.items[members[i]].trail.points.count;
	}
	if (points < PARTS)
		return;

	double mean_size =
		costs.of[METRIC_COUNT]
			? (double)costs.of[METRIC_ALLOCATED] / (double)costs.of[METRIC_COUNT]
			: (double)costs.of[METRIC_LIVE] / fmax((double)blocks, 1);
	struct history history = {
		.last = last,
		.live = result->live = costs.of[METRIC_LIVE],
		.block_size = fmax(mean_size, (double)profile->info->sample_bytes),
	};

	for (size_t i = 0; i < count; i++)
		full_trail_add(&history.trail, &profile->stacks.items[members[i]].trail);

	double per_step = rise_per_step(&history) ?: -fall_per_step(&history);

	result->bytes_per_second = per_step * 1e9 / (double)timeline_step_ns(&profile->timeline);
	result->blocks_per_second = result->bytes_per_second / fmax(mean_size, 1);
}

growing_stacks growing_find(const struct profile *profile, const struct call_graph *graph)
{
	const struct timeline *timeline = &profile->timeline;
	uint64_t span_ns = profile->live_ns - MIN(profile->live_ns, timeline->start_ns);
	size_t steps = MIN(span_ns / timeline_step_ns(timeline), TIMELINE_STEPS), count = 0;
	AUTO_FREE uint32_t *order = xcalloc(profile->stacks.count, sizeof(*order));
	AUTO_FREE struct loss *losses =
		xcalloc(graph->tree.labels.strings.count + 1, sizeof(*losses));
	growing_stacks found = {0};

	for (uint32_t i = 0; i < profile->stacks.count && steps >= FEWEST_STEPS; i++) {
		const struct stack_costs *stack = &profile->stacks.items[i];

		if (!stack->suppressed && (stack->trail.points.count || stack->trail.first))
			order[count++] = i;
	}
	qsort_r(order, count, sizeof(*order), compare_nodes, graph->nodes);
	for (size_t first = 0, end = 0; first < count; first = end) {
		struct growing_stack stack = {.node = graph->nodes[order[first]]};

		while (end < count && graph->nodes[order[end]] == stack.node)
			end++;
		judge(profile, order + first, end - first, steps - 1, &stack);

		struct loss *loss = &losses[graph->tree.nodes.items[stack.node].label];

		if (stack.bytes_per_second > 0)
			vec_push(&found, stack);
		else
			loss->left = loss->total -= stack.blocks_per_second;
	}
	if (!found.count)
		return found;

	// The old entries are from before an attach, or from the same line under other callers.
	struct loss earlier = earlier_loss(profile, steps - 1);

	qsort(found.items, found.count, sizeof(*found.items), compare_blocks);
	vec_for_each (stack, &found)
		stack->is_turnover =
			replaces(stack, &losses[graph->tree.nodes.items[stack->node].label]) ||
			replaces(stack, &earlier);
	if (profile_is_attached(profile) && profile_is_sampled(profile))
		mark_sampled_turnover(profile, &found);
	qsort(found.items, found.count, sizeof(*found.items), compare_bytes);
	return found;
}
