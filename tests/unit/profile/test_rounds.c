#include "profile/rounds.h"
#include "seeded.h"
#include "unit.h"

// HEAD takes 1,000 plus each change; BASE always takes 1,000.
static struct comparison compare(const int *changes, size_t count)
{
	AUTO_FREE struct round *rounds = xcalloc(count, sizeof(*rounds));

	for (size_t i = 0; i < count; i++) {
		rounds[i].values[SIDE_BASE][MEASURE_WALL] = 1000;
		rounds[i].values[SIDE_HEAD][MEASURE_WALL] = (uint64_t)(1000LL + changes[i]);
	}
	return rounds_compare(rounds, count, MEASURE_WALL);
}

#define COMPARE(...) compare((int[]){__VA_ARGS__}, ARRAY_SIZE(((int[]){__VA_ARGS__})))

static void medians_and_wins_are_counted(MAYBE_UNUSED void **state)
{
	struct comparison even = COMPARE(900, -5, 0, 10, 20, 30);

	assert_int_equal(even.medians[SIDE_BASE], 1000);
	assert_int_equal(even.medians[SIDE_HEAD], 1015);
	assert_int_equal(even.wins[SIDE_BASE], 4);
	assert_int_equal(even.wins[SIDE_HEAD], 1);
	assert_int_equal(COMPARE(900, 1, 2).medians[SIDE_HEAD], 1002);
}

static void chances_are_exact(MAYBE_UNUSED void **state)
{
	assert_true(COMPARE(1, 2, 3, 4, 5).p_value == 2.0 / 32);
	assert_false(COMPARE(1, 2, 3, 4, 5).stands_out);
	assert_true(COMPARE(-7, -7, -7, -7, -7, -7).p_value == 2.0 / 64);
	assert_true(COMPARE(-7, -7, -7, -7, -7, -7).stands_out);
	// Five subsets of the ranks sum to at most 3: {}, {1}, {2}, {3} and {1, 2}.
	assert_true(COMPARE(1, 2, -3, 4, 5, 6, 7, 8).p_value == 2 * 5.0 / 256);
	assert_true(COMPARE(0, 0, 0, 0, 0, 0, 0).p_value == 1);
}

static void noise_stands_out_about_one_time_in_twenty(MAYBE_UNUSED void **state)
{
	static const size_t counts[] = {20, 150}; // either side of the exact method's limit
	uint64_t random = 1;
	int changes[150];

	for (size_t c = 0; c < ARRAY_SIZE(counts); c++) {
		int alarms = 0;

		for (int trial = 0; trial < 2000; trial++) {
			for (size_t i = 0; i < counts[c]; i++)
				changes[i] = (int)seeded_below(&random, 201) - 100;
			alarms += compare(changes, counts[c]).stands_out;
		}
		assert_in_range(alarms, 65, 135);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(medians_and_wins_are_counted),
		cmocka_unit_test(chances_are_exact),
		cmocka_unit_test(noise_stands_out_about_one_time_in_twenty),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
