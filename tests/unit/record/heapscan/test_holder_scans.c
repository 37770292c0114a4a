#include "record/heapscan/holder_scans.c" // NOLINT(bugprone-suspicious-include): for its state
#include "unit.h"

// The heap is a tenth above the last scan, which has only just let the program go on.
static bool is_due_at_fall_after(enum heap_turn turn)
{
	const uint64_t now_ns = monotonic_ns();
	const struct holder_scans scans = {.start_ns = now_ns};
	const struct heap heap = {.blocks.bytes = 110 << 20};
	struct scan_history history = {.highest = 100 << 20,
				       .tried_ns = now_ns,
				       .pause_ns = 100 * NS_PER_SECOND,
				       .turn = turn};

	return holder_scan_is_due(&scans, &history, &heap, TURN_FALL);
}

static void only_a_scan_at_another_top_puts_off_the_one_at_this(MAYBE_UNUSED void **state)
{
	assert_true(is_due_at_fall_after(TURN_NONE));
	assert_true(is_due_at_fall_after(TURN_RISE));
	assert_true(is_due_at_fall_after(TURN_DIP));
	assert_false(is_due_at_fall_after(TURN_FALL));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_a_scan_at_another_top_puts_off_the_one_at_this),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
