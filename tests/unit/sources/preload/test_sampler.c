#include "sources/preload/library.h"
#include "sources/preload/library/sampler.c" // NOLINT(bugprone-suspicious-include): it is in no archive
#include "unit.h"

bool python_pool_is_wrapped;

enum {
	INTERVAL = 4096,
	DRAWS = 1000000,
	// Five standard deviations of a count of that many draws, at the most.
	MARGIN = 2500,
};

static void distances_are_exponential(MAYBE_UNUSED void **state)
{
	// 1 - exp(-x), in millionths, for x of 1/64, 1, and 4.
	const uint64_t sizes[] = {INTERVAL / 64, INTERVAL, INTERVAL * 4UL};
	const int expected[] = {15504, 632121, 981684};
	int below[3] = {0};
	uint64_t random = 1;

	for (int i = 0; i < DRAWS; i++) {
		uint64_t distance = sampler_draw(&random, INTERVAL);

		for (int s = 0; s < 3; s++)
			below[s] += distance < sizes[s];
	}
	for (int s = 0; s < 3; s++)
		assert_in_range(below[s], expected[s] - MARGIN, expected[s] + MARGIN);
}

static void a_first_block_has_the_same_chance_as_any(MAYBE_UNUSED void **state)
{
	struct thread thread;
	int taken = 0;

	settings.sample_bytes = INTERVAL;
	session->epoch = 1;
	for (int i = 0; i < DRAWS; i++) {
		thread = (struct thread){0};
		taken += sampler_takes(&thread, INTERVAL);
	}
	assert_in_range(taken, 632121 - MARGIN, 632121 + MARGIN);
}

static void thinning_is_sampling_at_a_longer_interval(MAYBE_UNUSED void **state)
{
	// 1 - exp(-x), in millionths, for x of 1/64, 1/4, and 4.
	const uint64_t sizes[] = {INTERVAL / 16, INTERVAL, INTERVAL * 16UL};
	const int expected[] = {15504, 221199, 981684};
	struct thread thread = {0};

	settings.sample_bytes = INTERVAL;
	session->epoch = 1;
	for (int s = 0; s < 3; s++) {
		int kept = 0;

		for (int i = 0; i < DRAWS; i++)
			kept += sampler_takes(&thread, sizes[s]) &&
				sampler_survives(&thread, sizes[s], 2);
		assert_in_range(kept, expected[s] - MARGIN, expected[s] + MARGIN);
	}
}

// So many that the filter lets nearly every address through, and the table has several levels.
static void the_table_is_exact(MAYBE_UNUSED void **state)
{
	const uint64_t end = 300000UL * 32;

	for (uint64_t block = 32; block < end; block += 32)
		assert_true(sampler_remember(block));
	for (uint64_t block = 32; block < end; block += 32) {
		assert_false(sampler_forget(block + 16));
		assert_true(sampler_forget(block));
		assert_false(sampler_forget(block));
	}
	for (size_t i = 0; i < ARRAY_SIZE(session->filter); i++)
		assert_int_equal(session->filter[i], 0);
}

static void a_full_count_hides_no_block(MAYBE_UNUSED void **state)
{
	// The hash takes only the low half of an address.
	for (uint64_t high = 1; high <= 300; high++)
		assert_true(sampler_remember(high << 32 | 64));
	for (uint64_t high = 1; high <= 300; high++)
		assert_true(sampler_forget(high << 32 | 64));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(distances_are_exponential),
		cmocka_unit_test(a_first_block_has_the_same_chance_as_any),
		cmocka_unit_test(thinning_is_sampling_at_a_longer_interval),
		cmocka_unit_test(the_table_is_exact),
		cmocka_unit_test(a_full_count_hides_no_block),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
