#include "sources/uprobes/placement/image.h"
#include "unit.h"

static void check(struct code_image image, bool complete, const struct exit_placement *expected,
		  size_t count)
{
	exit_list exits = {0};

	assert_int_equal(place_exits(&image, BASE, &exits), complete);
	assert_int_equal(exits.count, count);
	for (size_t i = 0; i < count; i++) {
		size_t matches = 0;

		vec_for_each (exit, &exits)
			matches += exit->address == BASE + expected[i].address &&
				   exit->when == expected[i].when &&
				   exit->condition == expected[i].condition &&
				   exit->result_register == expected[i].result_register &&
				   exit->frame_offset == expected[i].frame_offset;
		assert_int_equal(matches, 1);
	}
	vec_free(&exits);
}

#define EXITS(...)                                                                                 \
	(const struct exit_placement[]){__VA_ARGS__},                                              \
		ARRAY_SIZE(((struct exit_placement[]){__VA_ARGS__}))
#define AT_RETURN(offset) {offset, EXIT_ALWAYS, -1, X86_RAX, 8}
#define TRAP "\x0f\x0b"

enum {
	IF_EQUAL = 4,
	X86_R11 = 11
};

static void uses_the_last_branch(MAYBE_UNUSED void **state)
{
	check(X86(TEST_RAX JE "\x09" MOV_R11_TO_RAX ADD_RSP POP_RBX RET TRAP), true,
	      EXITS({3, EXIT_IF_NOT_TAKEN, IF_EQUAL, X86_R11, 24}));
	check(X86(TEST_RAX JE "\x03" LONG_NOP MOV_R11_TO_RAX RET), true,
	      EXITS({3, EXIT_ALWAYS, IF_EQUAL, X86_R11, 8}));
	check(X86(TEST_RAX JE "\x02" TRAP RET), true,
	      EXITS({3, EXIT_IF_TAKEN, IF_EQUAL, X86_RAX, 8}));
}

static void uses_the_return_when_the_result_comes_later(MAYBE_UNUSED void **state)
{
	check(X86(TEST_RAX JE "\x04" LOAD_RAX RET TRAP), true, EXITS(AT_RETURN(8)));
	check(X86(SUB_RSP CALL_NEXT ADD_RSP RET), true, EXITS(AT_RETURN(13)));
	check(X86(MOV_RDI_TO_RAX RET), true, EXITS(AT_RETURN(3)));
}

static void stays_out_of_restartable_sequences(MAYBE_UNUSED void **state)
{
	struct code_image image = X86(TEST_RAX JE "\x02" TRAP RET);

	image.has_restartable_sequences = true;
	check(image, true, EXITS(AT_RETURN(7)));
}

static void never_probes_one_return_twice(MAYBE_UNUSED void **state)
{
	check(X86(TEST_RAX JE "\x05" CALL_NEXT RET), true, EXITS(AT_RETURN(10)));
}

static void follows_tail_calls(MAYBE_UNUSED void **state)
{
	check(X86_TWO(JMP "\x00", LOAD_RAX RET), true, EXITS(AT_RETURN(5)));
}

static void says_when_it_cannot_follow(MAYBE_UNUSED void **state)
{
	image_slot_target = 0;
	check(X86_TWO(JMP "\x00", JUMP_THROUGH_SLOT), false, NULL, 0);
	// The return may be a jump table's target.
	check(X86(JUMP_TO_RAX LOAD_RAX RET), false, EXITS(AT_RETURN(5)));
}

static void uses_each_return_on_arm64(MAYBE_UNUSED void **state)
{
	check(ARM64(A64_BEQ_NEXT, A64_RET, A64_RET), true,
	      EXITS({4, EXIT_ALWAYS, -1, 0, 0}, {8, EXIT_ALWAYS, -1, 0, 0}));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(uses_the_last_branch),
		cmocka_unit_test(stays_out_of_restartable_sequences),
		cmocka_unit_test(uses_the_return_when_the_result_comes_later),
		cmocka_unit_test(never_probes_one_return_twice),
		cmocka_unit_test(follows_tail_calls),
		cmocka_unit_test(says_when_it_cannot_follow),
		cmocka_unit_test(uses_each_return_on_arm64),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
