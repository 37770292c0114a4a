// Each life is judged alone, and then those that last to the end are judged together, since many
// workers may each leak too seldom to show it.
//
// A helper that ends by itself is left out if its program ran for less than a quarter of the
// recording in all.
//
// A process is judged up to where it came to allocate eight times less often. A program that loads
// its data and then waits looks just like one that stalls, so its ending decides how long that
// quiet time may be, against the work before it: a quarter if it exited or still runs, as long if a
// signal such as SIGTERM stopped it, and twice as long after SIGKILL or a crash. Before an exit,
// time that is spent freeing is allowed on top of that.
#include "profile/growing.h"

#include <math.h>

#include "profile/turnover.h"

// In less time, a runtime that is starting up fills the pages of its own tables too.
#define SHORTEST_RESIDENT_RISE_NS (2 * NS_PER_SECOND)

enum {
	// With fewer in the second half of a life, a sampled trace could not show a steady rise.
	FEWEST_SAMPLES = 16,
	// RSS is written down whenever it has moved by a mebibyte.
	LEAST_RESIDENT_GAIN = 3 << 19,
};

static bool lasts_to_the_end(const struct profile *profile, const struct life *life,
			     uint64_t end_ns)
{
	return life->end_ns >= end_ns - excess_over(end_ns, profile->timeline.start_ns) / 10;
}

static uint64_t last_end_ns(const struct profile *profile)
{
	uint64_t end_ns = 0;

	vec_for_each (life, &profile->lives)
		end_ns = MAX(end_ns, life->end_ns);
	return end_ns;
}

static const char *program_of(const struct life *life)
{
	return life->argv_size ? life->argv : "";
}

// A helper that runs briefly and ends well may rise for all its life, and harms nobody. So a life
// counts only if it was killed or still runs, or if its program ran for much of the time.
static bool *find_lives_that_count(const struct profile *profile)
{
	bool *counts = xcalloc(profile->lives.count + 1, sizeof(*counts));
	AUTO_FREE uint64_t *time_of_program = xcalloc(profile->lives.count + 1, sizeof(uint64_t));
	struct string_table programs = {0};
	uint64_t end_ns = last_end_ns(profile);

	vec_for_each (life, &profile->lives)
		time_of_program[string_table_id(&programs, program_of(life))] +=
			life_length_ns(life);
	vec_for_each (life, &profile->lives)
		counts[life - profile->lives.items] =
			life->ending == LIFE_KILLED || life->ending == LIFE_GOES_ON ||
			time_of_program[string_table_id(&programs, program_of(life))] >=
				(end_ns - profile->timeline.start_ns) / 4;
	string_table_free(&programs);
	return counts;
}

static void judge_life(struct rising_search *search, const struct life *life, double rss_gain,
		       growing_stacks *found)
{
	CLEANUP(rising_free) struct rising rising = rising_find(search, life);

	turnover_mark(search->profile, life, rss_gain, &rising);
	vec_for_each (stack, &rising.stacks)
		vec_push(found, *stack);
}

static void judge_together(struct rising_search *search, growing_stacks *found)
{
	const struct profile *profile = search->profile;
	uint64_t end_ns = last_end_ns(profile);
	VEC(const struct life *) members = {0};
	const struct life *largest = NULL;
	struct life sum = {.scale.start_ns = UINT64_MAX, .end_ns = end_ns};
	size_t known = found->count;
	double rss_gain = 0;

	vec_for_each (life, &profile->lives) {
		if (!lasts_to_the_end(profile, life, end_ns))
			continue;

		double gain = turnover_rss_gain(&profile->processes.items[life->process]);

		vec_push(&members, life);
		rss_gain = rss_gain < 0 || gain < 0 ? -1 : rss_gain + gain;
		largest = largest && largest->points >= life->points ? largest : life;
		sum.scale.start_ns = MIN(sum.scale.start_ns, life->scale.start_ns);
		sum.scale.step_ns = MAX(sum.scale.step_ns, life->scale.step_ns);
	}
	if (largest && members.count > 1) {
		while (life_length_ns(&sum) / sum.scale.step_ns >= TIMELINE_STEPS)
			sum.scale.step_ns *= 2;
		sum.process = largest->process;
		sum.ending = largest->ending;
		vec_for_each (member, &members)
			life_absorb(&sum, *member);
		search->skips_listed = true;
		judge_life(search, &sum, rss_gain, found);
	}
	for (size_t i = known; i < found->count; i++) {
		found->items[i].life = largest;
		found->items[i].lives = (uint32_t)members.count;
	}
	life_free(&sum);
	vec_free(&members);
}

static int compare_places(const struct growing_stack *a, const struct growing_stack *b)
{
	if (a->node != b->node)
		return a->node < b->node ? -1 : 1;
	return (a->stacks > 1) - (b->stacks > 1) ?: (int)a->kind - (int)b->kind;
}

static int by_place_then_latest(const void *left, const void *right)
{
	const struct growing_stack *a = left, *b = right;

	return compare_places(a, b)
		       ?: (a->life->end_ns < b->life->end_ns) - (a->life->end_ns > b->life->end_ns)
			  ?: (a->life->process > b->life->process) - (a->life->process < b->life->process);
}

// Makes one entry of what grows in several lives. Workers add up, and restarts do not.
static void merge_lives(growing_stacks *stacks)
{
	size_t kept = 0;

	qsort(stacks->items, stacks->count, sizeof(*stacks->items), by_place_then_latest);
	vec_for_each (stack, stacks) {
		struct growing_stack *latest = &stacks->items[MAX(kept, 1) - 1];

		if (!kept || compare_places(latest, stack)) {
			stacks->items[kept++] = *stack;
			continue;
		}
		latest->lives += stack->lives;
		if (stack->life->end_ns > latest->life->end_ns - life_length_ns(latest->life) / 2) {
			latest->bytes_per_second += stack->bytes_per_second;
			latest->live += stack->live;
		}
	}
	stacks->count = kept;
}

static int fastest_first(const void *left, const void *right)
{
	const struct growing_stack *a = left, *b = right;

	if (a->bytes_per_second != b->bytes_per_second)
		return a->bytes_per_second < b->bytes_per_second ? 1 : -1;
	return compare_places(a, b);
}

static uint64_t highest_of(const struct full_trail *trail, size_t first, size_t last)
{
	uint64_t highest = 0;

	for (size_t step = first; step <= last; step++)
		highest = MAX(highest, trail->live[step]);
	return highest;
}

// What the second half of a life added to the most that it held in the first, if that is much.
static uint64_t late_gain(const struct life *life, size_t last)
{
	struct full_trail heap;

	trail_expand(&life->trails.items[LIFE_HEAP].trail, &heap);

	uint64_t most = highest_of(&heap, 0, last / 2);

	return heap.live[last] > most + most / 4 ? heap.live[last] - most : 0;
}

static uint64_t late_allocations(const struct life *life, size_t last)
{
	struct full_trail count;

	trail_expand(&life->trails.items[LIFE_ALLOCATIONS].trail, &count);
	return count.live[last] - count.live[last / 2];
}

static uint64_t all_allocations(const struct life *life)
{
	const struct trail *count = &life->trails.items[LIFE_ALLOCATIONS].trail;

	return trail_at(count, TIMELINE_STEPS) - count->first;
}

// Whether all of the last eighth is well above the middle, and it rose in both late quarters.
static bool keeps_rising(const struct full_trail *resident, size_t last)
{
	for (size_t step = last - last / 8; step <= last; step++)
		if (trail_gain(resident, last / 2, step) < LEAST_RESIDENT_GAIN)
			return false;
	return resident->live[last / 2] && trail_gain(resident, last / 2, last * 3 / 4) &&
	       trail_gain(resident, last * 3 / 4, last);
}

// By the highest of each half, since a heap that is freed at the end may have filled the pages.
static uint64_t rise_of_highest(const struct full_trail *heap, size_t last)
{
	return MAX(excess_over(highest_of(heap, last / 2 + 1, last), highest_of(heap, 0, last / 2)),
		   trail_gain(heap, last / 2, last));
}

// Memory that the program maps itself, or takes from an allocator that memtrack does not know.
static void find_unrecorded(const struct profile *profile, const struct life *life,
			    struct unrecorded_growth *most)
{
	size_t last = life_find_ends(life).last;
	struct full_trail resident, heap;

	trail_expand(&life->trails.items[LIFE_RESIDENT].trail, &resident);
	trail_expand(&life->trails.items[LIFE_HEAP].trail, &heap);

	uint64_t gain = trail_gain(&resident, last / 2, last);
	uint64_t heap_gain = rise_of_highest(&heap, last);
	double error = 3 * sqrt((double)highest_of(&heap, last / 2, last) *
				(double)profile->info->sample_bytes);

	if (gain > most->resident_gain && keeps_rising(&resident, last) &&
	    (double)heap_gain * 3 + error < (double)gain)
		*most = (struct unrecorded_growth){life, gain, heap_gain};
}

// A summary shows each long step's rise at one moment, which hides a trend in a short window.
static bool gains_in_summary(const struct profile *profile)
{
	wide gain = cost_of(&profile->totals.costs, METRIC_GROWTH);
	double variance = profile_stated_variance(profile, METRIC_GROWTH,
						  profile->variances.of[METRIC_GROWTH], true);

	return profile->window.from_ns && profile_reads_summary(profile) &&
	       (double)gain > 2 * sqrt(variance);
}

// Says whether finding nothing means that nothing grows.
static void explain_nothing(const struct profile *profile, struct growth *growth)
{
	const struct life *longest = NULL, *busiest = NULL;
	uint64_t samples = 0;

	vec_for_each (life, &profile->lives) {
		samples += late_allocations(life, life_find_ends(life).working);
		if (!longest || life_length_ns(life) > life_length_ns(longest))
			longest = life;
		if (!busiest || all_allocations(life) > all_allocations(busiest))
			busiest = life;
	}
	if (!longest) {
		growth->verdict =
			profile->short_lives || profile_wall_ns(profile) < SHORTEST_LIFE_NS
				? GROWTH_TOO_SHORT
			: profile_is_sampled(profile) ? GROWTH_TOO_FEW_SAMPLES
						      : GROWTH_NO_ALLOCATIONS;
		return;
	}

	struct life_ends ends = life_find_ends(longest);
	size_t idle = life_find_ends(busiest).idle;
	// Turnover or a suppressed stack would account for a gain.
	bool is_unexplained = !growth->stacks.count && !profile->filter->suppressions;

	growth->idle_ns = idle ? life_step_end_ns(busiest, idle) : 0;
	if (life_step_end_ns(longest, ends.working) - longest->scale.start_ns < SHORTEST_LIFE_NS)
		growth->verdict = GROWTH_TOO_SHORT;
	else if (growth->unrecorded.life)
		growth->verdict = GROWTH_OUTSIDE_HEAP;
	else if (profile_is_blurred(profile) || (is_unexplained && gains_in_summary(profile)))
		growth->verdict = GROWTH_TOO_ROUGH;
	else if (profile_is_sampled(profile) && samples < FEWEST_SAMPLES)
		growth->verdict = GROWTH_TOO_FEW_SAMPLES;
	else if (is_unexplained && (growth->gained = late_gain(longest, ends.working)))
		growth->verdict = GROWTH_TOO_FEW_RISES;
	else
		growth->verdict = GROWTH_NONE;
}

struct growth growing_find(const struct profile *profile, const struct call_graph *graph)
{
	CLEANUP(rising_search_free) struct rising_search search = rising_search_new(profile, graph);
	AUTO_FREE bool *counts = find_lives_that_count(profile);
	struct growth growth = {.verdict = GROWTH_FOUND};
	bool any = false;

	vec_for_each (life, &profile->lives) {
		if (!counts[life - profile->lives.items])
			continue;
		judge_life(&search, life,
			   turnover_rss_gain(&profile->processes.items[life->process]),
			   &growth.stacks);
		if (!filter_narrows_processes(profile->filter) &&
		    !(profile->info->flags & TRACE_HAS_REGIONS) &&
		    life_length_ns(life) >= SHORTEST_RESIDENT_RISE_NS)
			find_unrecorded(profile, life, &growth.unrecorded);
	}
	judge_together(&search, &growth.stacks);
	if (growth.stacks.count) {
		merge_lives(&growth.stacks);
		qsort(growth.stacks.items, growth.stacks.count, sizeof(struct growing_stack),
		      fastest_first);
	}
	vec_for_each (stack, &growth.stacks)
		any |= stack->kind != GROWTH_TURNOVER;
	if (!any)
		explain_nothing(profile, &growth);
	return growth;
}
