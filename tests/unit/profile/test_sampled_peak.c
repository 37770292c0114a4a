// The true peak of a sampled program must be within the stated error about as often as a normal
// error is: within one 68% of the time, and within two 95%.
#include <math.h>

#include "profile/replay.h"
#include "shapes.h"
#include "unit.h"

enum {
	RUNS = 30, // of each shape
	BLOCK_SIZE = 256,
};

struct tally {
	double runs, within_one, within_two;
};

static void run(const struct shape *shape, uint64_t seed, struct tally *tally)
{
	static const struct filter everything;
	struct simulation simulation = simulation_new(seed, BLOCK_SIZE << (1 + seed % 4));
	uint32_t stack = memory_trace_call(&simulation.trace, TRACE_STACK_ROOT, "main");
	struct shape_state state = {&simulation, &stack,
				    draw_scale(&simulation, shape->a[0], shape->a[1]),
				    draw_scale(&simulation, shape->b[0], shape->b[1]), BLOCK_SIZE};

	for (int tick = 0; tick < SHAPE_TICKS; tick++, simulation.now_ns += NS_PER_MS)
		shape->tick(&state, (double)tick / SHAPE_TICKS);
	simulation_finish(&simulation);

	AUTO_REPLAY struct replay *replay = replay_open(simulation.trace.path, &everything);
	const struct profile *profile = replay_finish(replay);
	double error = sqrt(profile_stated_variance(profile, METRIC_PEAK,
						    profile->variances.of[METRIC_PEAK], true));
	double miss = fabs((double)profile->totals.costs.of[METRIC_PEAK] - (double)simulation.peak);

	tally->runs++;
	tally->within_one += miss <= error;
	tally->within_two += miss <= 2 * error;
	close(simulation.trace.fd);
	vec_free(&state.blocks);
	vec_free(&state.others);
}

static void the_peak_is_within_its_error(void **state)
{
	struct tally all = {0};

	(void)state;
	for (size_t index = 0; index < shape_count; index++) {
		double within_two = all.within_two;

		if (!shapes[index].may_be_sampled)
			continue;
		for (uint64_t seed = 0; seed < RUNS; seed++)
			run(&shapes[index], index * RUNS + seed, &all);
		assert_true(all.within_two - within_two >= 0.7 * RUNS);
	}
	print_message("of %.0f peaks, %.0f are within one error and %.0f within two\n", all.runs,
		      all.within_one, all.within_two);
	// The upper bound fails an error that is merely made large.
	assert_in_range(100 * all.within_one / all.runs, 62, 82);
	assert_true(all.within_two >= 0.93 * all.runs);
}

int main(void)
{
	const struct CMUnitTest tests[] = {cmocka_unit_test(the_peak_is_within_its_error)};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
