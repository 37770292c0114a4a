#include "profile/life.h"

#include <signal.h>

// A process is quiet once it allocates this many times less often than it did.
#define QUIET_FACTOR 8

// The longest quiet ending that counts as a stall, as a multiple of the work before it. A program
// that loads its data and then waits looks the same as one that stalls, so its death must tell.
static const double longest_stall[] = {
	[LIFE_GOES_ON] = 0.25, [LIFE_EXITED] = 0.25, [LIFE_STOPPED] = 1, [LIFE_KILLED] = 2};
// The same for the time in which a process that is about to end only frees.
#define LONGEST_SHUTDOWN 0.75

enum life_ending life_ending_by(int signal)
{
	if (signal == SIGKILL || signal == SIGABRT || signal == SIGSEGV || signal == SIGBUS)
		return LIFE_KILLED;
	return signal ? LIFE_STOPPED : LIFE_EXITED;
}

static double rate_between(const struct full_trail *count, size_t from, size_t to)
{
	return (double)(count->live[to] - count->live[from]) / (double)(to - from);
}

// Whether the process was at work up to this step, and is quiet from then on.
static bool goes_quiet(const struct full_trail *allocations, size_t step, size_t last)
{
	double usual = rate_between(allocations, step / 2, step);
	size_t moment = MAX(step / 8, 1);

	return rate_between(allocations, step - moment, step) * 2 >= usual &&
	       rate_between(allocations, step, MIN(step + moment, last)) * QUIET_FACTOR < usual &&
	       rate_between(allocations, step, last) * QUIET_FACTOR < usual;
}

static bool is_short_enough(const struct life *life, const struct full_trail *heap, size_t step,
			    size_t last)
{
	size_t freeing = 0;

	for (size_t later = step + 1; later <= last && life->ending != LIFE_GOES_ON; later++)
		freeing += heap->live[later] < heap->live[later - 1];
	freeing = MIN(freeing, (size_t)(LONGEST_SHUTDOWN * (double)step));
	return (double)(last - step - freeing) <= longest_stall[life->ending] * (double)step;
}

struct life_ends life_find_ends(const struct life *life)
{
	size_t last = MAX(MIN(life_length_ns(life) / life->scale.step_ns, TIMELINE_STEPS), 1) - 1;
	struct life_ends ends = {last, last, last, 0};
	struct full_trail allocations, heap;

	trail_expand(&life->trails.items[LIFE_ALLOCATIONS].trail, &allocations);
	trail_expand(&life->trails.items[LIFE_HEAP].trail, &heap);
	for (size_t step = last; step-- > 1;) {
		if (!goes_quiet(&allocations, step, last))
			continue;
		if (is_short_enough(life, &heap, step, last)) {
			ends.working = ends.working == last ? step : ends.working;
			ends.busy = step;
		} else if (allocations.live[step] == allocations.live[last] &&
			   ends.working == last) {
			ends.idle = step;
		}
	}
	return ends;
}

void life_absorb(struct life *sum, const struct life *life)
{
	while (sum->trails.count < LIFE_TOTALS)
		vec_push(&sum->trails, (struct life_trail){0});
	for (size_t i = 0; i < life->trails.count; i++) {
		struct life_trail copy = life->trails.items[i];

		copy.trail = trail_rescaled(&copy.trail, life->scale, sum->scale);
		if (i >= LIFE_TOTALS) {
			vec_push(&sum->trails, copy);
			continue;
		}
		trail_sum(&sum->trails.items[i].trail, &copy.trail);
		trail_free(&copy.trail);
	}
}

void life_free(struct life *life)
{
	vec_for_each (entry, &life->trails)
		trail_free(&entry->trail);
	vec_free(&life->trails);
}
