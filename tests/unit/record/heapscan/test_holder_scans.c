#include "record/heapscan/holder_scans.c" // NOLINT(bugprone-suspicious-include): for its state
#include "unit.h"

// The last scan was of 100 MiB, and has only just let the program go on.
static bool is_due(enum heap_turn last, uint64_t mebibytes, enum heap_turn turn)
{
	const uint64_t now_ns = monotonic_ns();
	const struct holder_scans scans = {.start_ns = now_ns};
	const struct heap heap = {.blocks.bytes = mebibytes << 20};
	struct scan_history history = {.highest = 100 << 20,
				       .tried_ns = now_ns,
				       .pause_ns = 100 * NS_PER_SECOND,
				       .turn = last};

	return holder_scan_is_due(&scans, &history, &heap, turn);
}

static void only_a_scan_at_another_top_puts_off_the_one_at_this(MAYBE_UNUSED void **state)
{
	assert_true(is_due(TURN_NONE, 110, TURN_FALL));
	assert_true(is_due(TURN_RISE, 110, TURN_FALL));
	assert_true(is_due(TURN_DIP, 110, TURN_FALL));
	assert_false(is_due(TURN_FALL, 110, TURN_FALL));
}

static void a_heap_that_has_doubled_is_scanned_at_a_dip(MAYBE_UNUSED void **state)
{
	assert_true(is_due(TURN_DIP, 200, TURN_DIP));
	assert_false(is_due(TURN_DIP, 150, TURN_DIP));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_a_scan_at_another_top_puts_off_the_one_at_this),
		cmocka_unit_test(a_heap_that_has_doubled_is_scanned_at_a_dip),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
