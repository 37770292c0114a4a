#include "sources/uprobes/placement/image.h"
#include "unit.h"

enum {
	FIRST = 1,
	THIRD = 4
};

static void check(struct code_image image, unsigned int needed, bool needs_frame, uint64_t offset,
		  bool emulated, uint8_t first_argument)
{
	struct entry_placement placement = place_entry(&image, BASE, needed, needs_frame);

	assert_int_equal(placement.address - BASE, offset);
	assert_int_equal(placement.emulated, emulated);
	assert_int_equal(placement.registers[0], first_argument);
}

static void takes_the_first_emulated_instruction(MAYBE_UNUSED void **state)
{
	check(X86(PUSH_R12 RET), FIRST, true, 0, true, X86_RDI);
	check(X86(TEST_RDI JE "\x00" RET), FIRST, true, 3, true, X86_RDI);
	check(X86(LONG_NOP PUSH_RBX RET), FIRST, true, 3, true, X86_RDI);
}

static void passes_endbr64(MAYBE_UNUSED void **state)
{
	check(X86(ENDBR64 TEST_RDI JE "\x00" RET), FIRST, true, 7, true, X86_RDI);
	check(X86(ENDBR64 JMP "\x00" RET), FIRST, true, 4, true, X86_RDI);
}

static void follows_an_argument_that_was_moved(MAYBE_UNUSED void **state)
{
	check(X86(MOV_RDI_TO_RCX SHIFT_RDI JE "\x00" RET), FIRST, true, 7, true, X86_RCX);
}

static void stops_at_a_clobbered_argument(MAYBE_UNUSED void **state)
{
	check(X86(SHIFT_RDI JE "\x00" RET), FIRST, true, 0, false, X86_RDI);
	// Half a copy is no copy.
	check(X86(MOV_EDI_TO_EAX SHIFT_RDI JE "\x00" RET), FIRST, true, 0, false, X86_RDI);
	// mul writes rdx without naming it as a destination.
	check(X86(MUL_RDX JE "\x00" RET), FIRST | THIRD, true, 0, false, X86_RDI);
}

static void ignores_arguments_that_are_not_needed(MAYBE_UNUSED void **state)
{
	check(X86(MUL_RDX JE "\x00" RET), FIRST, true, 3, true, X86_RDI);
}

static void avoids_what_is_jumped_back_to(MAYBE_UNUSED void **state)
{
	// To the branch itself, and to before it.
	check(X86(TEST_RDI JE "\x02" JMP "\xfc" RET), FIRST, true, 0, false, X86_RDI);
	check(X86(LONG_NOP TEST_RDI JE "\x02" JMP "\xf9" RET), FIRST, true, 0, false, X86_RDI);
	// From a cold part.
	check(X86_TWO(TEST_RDI JE "\x01" RET, JMP "\xfb"), FIRST, true, 0, false, X86_RDI);
	// A loop that starts later does no harm.
	check(X86(TEST_RDI JE "\x02" JMP "\xfe" RET), FIRST, true, 3, true, X86_RDI);
}

static void keeps_a_return_probe_ahead_of_the_frame(MAYBE_UNUSED void **state)
{
	check(X86(SUB_RSP CALL_NEXT RET), FIRST, true, 0, false, X86_RDI);
	check(X86(SUB_RSP CALL_NEXT RET), FIRST, false, 4, true, X86_RDI);
}

static void falls_back_when_nothing_is_emulated(MAYBE_UNUSED void **state)
{
	check(X86(MOV_RDI_TO_RAX RET), FIRST, true, 0, false, X86_RDI);
	check(X86(SYSCALL JE "\x00" RET), FIRST, false, 0, false, X86_RDI);
	check(ARM64(A64_SVC, A64_BEQ_NEXT, A64_RET), FIRST, false, 0, false, 0);
	check(X86(TEST_RDI JUMP_TO_RAX), FIRST, true, 0, false, X86_RDI);
	check(X86("\x06" PUSH_RBX), FIRST, true, 0, false, X86_RDI);
}

static void places_on_arm64(MAYBE_UNUSED void **state)
{
	check(ARM64(A64_BTI, A64_CMP_X0, A64_BEQ_NEXT, A64_RET), FIRST, true, 8, true, 0);
	check(ARM64(A64_MOV_X0_TO_X3, A64_ADD_1_TO_X0, A64_CBZ_X3_NEXT, A64_RET), FIRST, true, 8,
	      true, 3);
	check(ARM64(A64_ADD_1_TO_X0, A64_BEQ_NEXT, A64_RET), FIRST, true, 0, false, 0);
	check(ARM64(A64_CMP_X0, A64_ADRP_X1, A64_BEQ_NEXT, A64_BACK_TWO), FIRST, true, 0, false, 0);
}

static void leaves_arm64s_link_register_whole(MAYBE_UNUSED void **state)
{
	check(ARM64(A64_PACIASP, A64_ADRP_X1, A64_RET), FIRST, true, 0, false, 0);
	check(ARM64(A64_PUSH_FRAME, A64_ADRP_X1, A64_RET), FIRST, true, 0, false, 0);
	check(ARM64(A64_PACIASP, A64_PUSH_FRAME, A64_ADRP_X1, A64_RET), FIRST, false, 8, true, 0);
}

static uint64_t free_probed_at(struct code_image image)
{
	return place_free(&image, BASE, 0).address - BASE;
}

static void lets_a_free_of_null_pass(MAYBE_UNUSED void **state)
{
	assert_int_equal(free_probed_at(X86(TEST_RDI JE "\x02" PUSH_RBX POP_RBX RET)), 5);
	assert_int_equal(
		free_probed_at(X86(MOV_RDI_TO_RAX TEST_RAX JE "\x02" PUSH_RBX POP_RBX RET)), 8);
	// Another register, half of the pointer, another condition, and flags that are set anew.
	assert_int_equal(free_probed_at(X86(TEST_RAX JE "\x02" PUSH_RBX POP_RBX RET)), 3);
	assert_int_equal(free_probed_at(X86("\x85\xff" JE "\x02" PUSH_RBX POP_RBX RET)), 2);
	assert_int_equal(free_probed_at(X86(TEST_RDI "\x75\x02" PUSH_RBX POP_RBX RET)), 3);
	assert_int_equal(free_probed_at(X86(TEST_RDI TEST_RAX JE "\x02" PUSH_RBX POP_RBX RET)), 6);
	// Past the test the pointer is gone, or a loop comes round again.
	assert_int_equal(free_probed_at(X86(TEST_RDI JE "\x05" SHIFT_RDI PUSH_RBX RET)), 3);
	assert_int_equal(free_probed_at(X86(TEST_RDI JE "\x04" PUSH_RBX POP_RBX JE "\xfc" RET)), 3);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(lets_a_free_of_null_pass),
		cmocka_unit_test(takes_the_first_emulated_instruction),
		cmocka_unit_test(passes_endbr64),
		cmocka_unit_test(follows_an_argument_that_was_moved),
		cmocka_unit_test(stops_at_a_clobbered_argument),
		cmocka_unit_test(ignores_arguments_that_are_not_needed),
		cmocka_unit_test(avoids_what_is_jumped_back_to),
		cmocka_unit_test(keeps_a_return_probe_ahead_of_the_frame),
		cmocka_unit_test(falls_back_when_nothing_is_emulated),
		cmocka_unit_test(places_on_arm64),
		cmocka_unit_test(leaves_arm64s_link_register_whole),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
