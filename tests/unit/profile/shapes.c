#include "shapes.h"

#include <math.h>

static void add_at(struct shape_state *state, holding *blocks, size_t stack, size_t count)
{
	while (count--)
		simulate_alloc(state->simulation, blocks, state->stacks[stack],
			       (uint64_t)(state->size * draw_between(state->simulation, 0.5, 1.5)));
}

// Adds blocks at random moments, at a rate that would give `total` of them in a whole life.
static void trickle(struct shape_state *state, holding *blocks, double total)
{
	add_at(state, blocks, 0, draw_count(state->simulation, total / SHAPE_TICKS));
}

static void evict(struct shape_state *state, holding *blocks, size_t count)
{
	while (count-- && blocks->count)
		simulate_free(state->simulation, blocks,
			      draw_index(state->simulation, blocks->count));
}

static void resize(struct shape_state *state, holding *blocks, double count)
{
	simulate_shrink(state->simulation, blocks, (size_t)count);
	add_at(state, blocks, 0, (size_t)count - blocks->count);
}

// True about `times` times in a life, give or take a fifth of the wait.
static bool is_due(struct shape_state *state, double time, double times)
{
	if (time * SHAPE_TICKS < (double)state->next)
		return false;
	state->next += (size_t)(SHAPE_TICKS / times * draw_between(state->simulation, 0.8, 1.2));
	return true;
}

// Sessions that come and go at random, about `count` at a time.
static void churn(struct shape_state *state, double count, double lifetime)
{
	trickle(state, &state->others, count / lifetime);
	evict(state, &state->others,
	      draw_count(state->simulation, (double)state->others.count / lifetime / SHAPE_TICKS));
}

// Makes room for `state->count` items in one array, which grows by a factor.
static void reserve(struct shape_state *state, double factor, size_t stack)
{
	double capacity = state->blocks.count ? (double)state->blocks.items[0].size : 0;

	while ((double)state->count * 8 > capacity) {
		capacity = fmax(ceil(capacity * factor), 32);
		simulate_alloc(state->simulation, &state->blocks, state->stacks[stack],
			       (uint64_t)capacity);
		if (state->blocks.count > 1)
			simulate_free(state->simulation, &state->blocks, 0);
	}
}

static void leak(struct shape_state *state, double time)
{
	trickle(state, &state->blocks, state->a * state->b * pow(time + 0.001, state->b - 1));
}

static void leak_on_error(struct shape_state *state, double time)
{
	leak(state, time);
	trickle(state, &state->others, 5000);
	evict(state, &state->others, state->others.count - MIN(state->others.count, 3));
}

static void late_leak(struct shape_state *state, double time)
{
	if (time > state->b)
		trickle(state, &state->blocks, state->a);
}

static void bursts(struct shape_state *state, double time)
{
	if (is_due(state, time, state->a))
		add_at(state, &state->blocks, 0, (size_t)state->b);
}

static void leak_in_churn(struct shape_state *state, double time)
{
	(void)time;
	churn(state, state->a, 0.03);
	trickle(state, &state->blocks, state->b * sqrt(state->a));
}

static void sawtooth(struct shape_state *state, double time)
{
	if (is_due(state, time, state->a))
		simulate_shrink(state->simulation, &state->others, 0);
	trickle(state, &state->others, 4000);
}

static void leak_in_sawtooth(struct shape_state *state, double time)
{
	sawtooth(state, time);
	trickle(state, &state->blocks, state->b * 4000 / state->a);
}

static void backlog(struct shape_state *state, double time)
{
	(void)time;
	trickle(state, &state->blocks, state->a);
	evict(state, &state->blocks,
	      draw_count(state->simulation, state->a * state->b / SHAPE_TICKS));
}

static void array(struct shape_state *state, double time)
{
	(void)time;
	state->count += draw_count(state->simulation, state->a / SHAPE_TICKS);
	reserve(state, state->b, 0);
}

static void late_array(struct shape_state *state, double time)
{
	if (time > state->b)
		state->count += draw_count(state->simulation, state->a / SHAPE_TICKS);
	reserve(state, 2, 0);
}

static void shared_array(struct shape_state *state, double time)
{
	(void)time;
	state->count += draw_count(state->simulation, state->a / SHAPE_TICKS);
	reserve(state, 2, draw_index(state->simulation, (size_t)state->b));
}

static void scattered_leak(struct shape_state *state, double time)
{
	(void)time;
	for (size_t count = draw_count(state->simulation, state->a * state->b / SHAPE_TICKS);
	     count--;)
		add_at(state, &state->blocks, draw_index(state->simulation, (size_t)state->a), 1);
}

static void table(struct shape_state *state, double time)
{
	if (time < state->b)
		trickle(state, &state->blocks, state->a / state->b);
}

static void cache_at(struct shape_state *state, size_t stacks)
{
	for (size_t count = draw_count(state->simulation, state->a / state->b / SHAPE_TICKS);
	     count--;) {
		add_at(state, &state->blocks, draw_index(state->simulation, stacks), 1);
		evict(state, &state->blocks, (double)state->blocks.count > state->a);
	}
}

static void cache(struct shape_state *state, double time)
{
	(void)time;
	cache_at(state, 1);
}

static void scattered_cache(struct shape_state *state, double time)
{
	(void)time;
	cache_at(state, 20);
}

// Keys are drawn at random from a fixed set, so new ones get ever rarer.
static void memo(struct shape_state *state, double time)
{
	trickle(state, &state->blocks, state->a / state->b * exp(-time / state->b));
}

static void sessions(struct shape_state *state, double time)
{
	(void)time;
	churn(state, state->a, state->b);
}

static void waves(struct shape_state *state, double time)
{
	resize(state, &state->blocks, state->b * (1.5 + sin(2 * M_PI * state->a * time)));
}

static void batches(struct shape_state *state, double time)
{
	if (is_due(state, time, state->a))
		resize(state, &state->blocks, state->b * draw_between(state->simulation, 0, 1));
}

static void few_steps(struct shape_state *state, double time)
{
	(void)time;
	if ((double)state->count + 1 < state->a &&
	    draw_chance(state->simulation, 3.0 / SHAPE_TICKS)) {
		state->count++;
		add_at(state, &state->blocks, 0, (size_t)state->b);
	}
}

static void drain(struct shape_state *state, double time)
{
	resize(state, &state->blocks, state->a * fmin(time / state->b, 1 - time));
}

static void filled_array(struct shape_state *state, double time)
{
	if (time < state->b)
		state->count += draw_count(state->simulation, state->a / state->b / SHAPE_TICKS);
	reserve(state, 2, 0);
}

static void remade_array(struct shape_state *state, double time)
{
	if (is_due(state, time, state->b))
		simulate_shrink(state->simulation, &state->blocks, state->count = 0);
	state->count += draw_count(state->simulation, state->a / SHAPE_TICKS);
	reserve(state, 2, 0);
}

// A buffer that is kept large enough for the largest request so far.
static void high_water(struct shape_state *state, double time)
{
	(void)time;
	state->count = (size_t)(-state->a * log(1 - draw_between(state->simulation, 0, 1)));
	reserve(state, state->b, 0);
}

const struct shape shapes[] = {
	{"steady leak", true, leak, {1000, 5000}, {1, 1}, .may_be_sampled = true},
	{"slow leak", true, leak, {30, 300}, {1, 1}},
	{"faster and faster", true, leak, {1000, 5000}, {1.2, 3}, .may_be_sampled = true},
	{"somewhat slower", true, leak, {1000, 5000}, {0.5, 1}, .may_be_sampled = true},
	{"leak on error", true, leak_on_error, {100, 1000}, {1, 1}},
	{"late leak", true, late_leak, {300, 3000}, {0.3, 0.7}},
	{"bursts", true, bursts, {8, 40}, {1, 100}},
	{"leak among sessions", true, leak_in_churn, {30, 500}, {20, 100}},
	{"leak in a sawtooth", true, leak_in_sawtooth, {8, 60}, {0.5, 5}},
	{"backlog", true, backlog, {2000, 8000}, {0.3, 0.8}},
	{"array that doubles", true, array, {2000, 100000}, {2, 2}},
	{"array, other factors", true, array, {2000, 100000}, {1.125, 3}},
	{"late array", true, late_array, {2000, 100000}, {0.2, 0.6}},
	{"array with several callers", true, shared_array, {2000, 100000}, {2, 20}},
	{"many small stacks", true, scattered_leak, {50, SHAPE_STACKS}, {1, 4}},

	{"start-up table", false, table, {10, 5000}, {0.01, 0.25}, .may_be_sampled = true},
	{"late table", false, table, {100, 5000}, {0.25, 0.75}, true, .needs_background = true},
	{"full cache", false, cache, {50, 1000}, {0.05, 0.7}, .may_be_sampled = true},
	{"cache, many stacks", false, scattered_cache, {50, 1000}, {0.05, 0.5}},
	{"memo that fills up", false, memo, {100, 5000}, {0.03, 0.15}, true, true},
	{"sessions", false, sessions, {5, 500}, {0.01, 0.1}, .may_be_sampled = true},
	{"sawtooth", false, sawtooth, {2.5, 300}, {1, 1}, .may_be_sampled = true},
	{"waves", false, waves, {2, 30}, {20, 200}, .may_be_sampled = true},
	{"batches", false, batches, {8, 200}, {10, 200}, .may_be_sampled = true},
	{"up to three steps", false, few_steps, {1.5, 4}, {1, 100}, true, true},
	{"filled, then drained", false, drain, {100, 2000}, {0.02, 0.3}, .may_be_sampled = true},
	{"array filled early", false, filled_array, {2000, 100000}, {0.02, 0.25}},
	{"array made again and again", false, remade_array, {2000, 100000}, {3, 50}},
	{"high-water buffer", false, high_water, {100, 10000}, {1.2, 2}, .needs_background = true},
};

const size_t shape_count = ARRAY_SIZE(shapes);
