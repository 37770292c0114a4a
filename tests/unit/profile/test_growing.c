// Generates programs that grow and programs that only seem to, and counts how many are judged
// right. `unit.profile.growing SEED COUNT` tries others, and prints each shape's figures.
#include "profile/growing.h"
#include "profile/replay.h"
#include "shapes.h"
#include "unit.h"

enum ending {
	STILL_RUNS,
	EXITS,
	RUNS_DESTRUCTORS,
	STALLS_AND_IS_KILLED,
	ENDINGS
};

struct scenario {
	const struct shape *shape;
	struct simulation simulation;
	uint32_t stacks[SHAPE_STACKS], scratch, steady;
	double a, b, size, tick_ns;
	enum ending ending;
	bool has_background;
};

static uint64_t first_seed = 1, scenarios = 1000;
static bool is_verbose;

// Time passes unevenly, and now and then the machine is busy with something else.
static void pass_tick(struct scenario *scenario)
{
	struct simulation *simulation = &scenario->simulation;
	double ticks = draw_chance(simulation, 0.005) ? 15 : draw_between(simulation, 0.5, 1.5);

	simulation->now_ns += (uint64_t)(scenario->tick_ns * ticks);
}

// Requests that hold nothing for long, and a small cache that is soon full.
static void work_in_background(struct scenario *scenario, holding *cache)
{
	struct simulation *simulation = &scenario->simulation;

	for (size_t count = draw_count(simulation, 4); count--;) {
		simulate_alloc(simulation, cache, scenario->scratch, (uint64_t)scenario->size);
		simulate_shrink(simulation, cache, cache->count - 1);
	}
	simulate_alloc(simulation, cache, scenario->steady,
		       (uint64_t)draw_scale(simulation, 16, 4096));
	if (cache->count > 50)
		simulate_free(simulation, cache, draw_index(simulation, cache->count));
}

static void destroy(struct scenario *scenario, holding *blocks)
{
	size_t ticks = (size_t)draw_scale(&scenario->simulation, 1, 200), count = blocks->count;

	for (size_t left = ticks; count && left--; pass_tick(scenario))
		simulate_shrink(&scenario->simulation, blocks, count * left / ticks);
}

static void live(struct scenario *scenario, bool is_last)
{
	struct simulation *simulation = &scenario->simulation;
	struct shape_state state = {simulation, scenario->stacks, scenario->a, scenario->b,
				    scenario->size};
	bool is_killed = scenario->ending == STALLS_AND_IS_KILLED;
	holding cache = {0};

	simulate_event(simulation, (struct trace_event){.type = TRACE_EXEC, .argv = {"app", 4}});
	for (int tick = 0; tick < SHAPE_TICKS; tick++, pass_tick(scenario)) {
		scenario->shape->tick(&state, (double)tick / SHAPE_TICKS);
		if (scenario->has_background)
			work_in_background(scenario, &cache);
	}
	if (scenario->ending == RUNS_DESTRUCTORS) {
		destroy(scenario, &state.others);
		destroy(scenario, &state.blocks);
	}
	for (int tick = is_killed ? (int)draw_between(simulation, 0, SHAPE_TICKS) : 0; tick--;)
		pass_tick(scenario);
	if (scenario->ending != STILL_RUNS || !is_last)
		simulate_event(simulation, (struct trace_event){.type = TRACE_EXIT,
								.status = is_killed ? 137 : 0,
								.signal = is_killed ? 9 : 0});
	vec_free(&state.blocks);
	vec_free(&state.others);
	vec_free(&cache);
}

static void add_stacks(struct scenario *scenario)
{
	struct memory_trace *trace = &scenario->simulation.trace;
	uint32_t main = memory_trace_call(trace, TRACE_STACK_ROOT, "main");
	uint32_t subject = memory_trace_call(trace, main, "subject");

	for (int i = 0; i < SHAPE_STACKS; i++) {
		AUTO_FREE char *name = xasprintf("part_%d", i);

		scenario->stacks[i] = memory_trace_call(trace, subject, name);
	}
	scenario->scratch = memory_trace_call(trace, main, "scratch");
	scenario->steady = memory_trace_call(trace, main, "steady");
}

static struct memory_trace generate(const struct shape *shape, uint64_t seed)
{
	uint64_t size = 64 << seed / 5 % 8;
	// One block in five is sampled, in a fifth of the scenarios that allow it.
	struct scenario scenario = {
		shape, simulation_new(seed, shape->may_be_sampled && seed % 5 == 0 ? 5 * size : 0),
		.size = (double)size};
	struct simulation *simulation = &scenario.simulation;
	size_t lives = draw_chance(simulation, 0.25) ? 2 + draw_index(simulation, 3) : 1;

	scenario.a = draw_scale(simulation, shape->a[0], shape->a[1]);
	scenario.b = draw_scale(simulation, shape->b[0], shape->b[1]);
	scenario.tick_ns = draw_scale(simulation, 0.5e6, 3600e6);
	scenario.ending = (enum ending)draw_index(simulation, ENDINGS);
	scenario.has_background = shape->needs_background || draw_chance(simulation, 0.5);
	add_stacks(&scenario);
	for (; lives--; simulation->pid++)
		live(&scenario, !lives);
	simulation_finish(simulation);
	return simulation->trace;
}

static bool is_in_subject(const struct call_tree *tree, uint32_t node)
{
	call_tree_for_each_caller (caller, tree, node)
		if (!strcmp(call_node_name(tree, caller), "subject"))
			return true;
	return false;
}

// Listing anything but a subject that grows is wrong.
static bool is_judged_right(const struct shape *shape, uint64_t seed)
{
	static const struct filter filter = {.keeps_lives = true};
	struct memory_trace trace = generate(shape, seed);
	AUTO_REPLAY struct replay *replay = replay_open(trace.path, &filter);
	const struct profile *profile = replay_finish(replay);
	AUTO_CALL_GRAPH struct call_graph graph = call_graph_new(profile, MERGE_BY_LINE);
	AUTO_GROWTH struct growth growth = growing_find(profile, &graph);
	bool is_listed = false, lists_others = false;

	close(trace.fd);
	vec_for_each (stack, &growth.stacks)
		if (stack->kind != GROWTH_TURNOVER)
			*(is_in_subject(&graph.tree, stack->node) ? &is_listed : &lists_others) =
				true;
	return is_listed == shape->grows && !lists_others;
}

static void growth_is_told_from_its_lookalikes(void **state)
{
	uint64_t tried[2] = {0}, wrong[2] = {0};

	(void)state;
	for (size_t index = 0; index < shape_count; index++) {
		const struct shape *shape = &shapes[index];
		uint64_t count = 0, misses = 0;

		for (uint64_t i = index; i < scenarios; i += shape_count, count++)
			misses += !is_judged_right(shape, first_seed + i);
		if (is_verbose)
			print_message("%-28s %zu of %zu wrong\n", shape->name, misses, count);
		tried[shape->grows] += count;
		wrong[shape->grows] += misses;
	}
	print_message("listed: %zu of %zu that grow, and %zu of %zu that do not\n",
		      tried[true] - wrong[true], tried[true], wrong[false], tried[false]);
	assert_true(wrong[true] * 100 <= tried[true] * 2);
	assert_true(wrong[false] * 100 <= tried[false]);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {cmocka_unit_test(growth_is_told_from_its_lookalikes)};

	if ((is_verbose = argc == 3)) {
		first_seed = strtoull(argv[1], NULL, 10);
		scenarios = strtoull(argv[2], NULL, 10);
	}
	return cmocka_run_group_tests(tests, NULL, NULL);
}
