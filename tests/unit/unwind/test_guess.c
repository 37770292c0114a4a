#include "allocators/image.h"
#include "unit.h"
#include "unwind/guess.h"

#define POP_RBP "\x5d"
#define LEAVE "\xc9"

static struct unwind_rule guess(struct code_image image)
{
	return unwind_guess(&image.code, BASE, true);
}

static void adds_up_what_the_epilogue_pops(MAYBE_UNUSED void **state)
{
	struct unwind_rule rule = guess(X86(TEST_RAX JE "\x00" ADD_RSP POP_RBX POP_RBP RET));

	assert_int_equal(rule.kind, RULE_FRAME);
	assert_int_equal(rule.cfa_offset, 32);
	assert_int_equal(rule.spare_offset, -24);
	assert_int_equal(rule.fp_offset, -16);
}

static void is_not_misled_by_a_call_that_never_returns(MAYBE_UNUSED void **state)
{
	// The nearer return belongs to the next function.
	assert_int_equal(
		guess(X86(JE "\x06" CALL_NEXT RET LONG_NOP LONG_NOP POP_RBX RET)).cfa_offset, 16);
}

static void falls_back_to_the_frame_pointer(MAYBE_UNUSED void **state)
{
	assert_int_equal(guess(X86(LEAVE RET)).kind, RULE_FRAME_POINTER);
	assert_int_equal(guess(X86(JMP "\xfe")).kind, RULE_FRAME_POINTER);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(adds_up_what_the_epilogue_pops),
		cmocka_unit_test(is_not_misled_by_a_call_that_never_returns),
		cmocka_unit_test(falls_back_to_the_frame_pointer),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
