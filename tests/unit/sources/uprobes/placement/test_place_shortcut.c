#include "sources/uprobes/placement/image.h"
#include "unit.h"

#define MOV_RDI_TO_RBX "\x48\x89\xfb"
#define MOV_RDI_TO_RSI "\x48\x89\xfe"
#define CLEAR_EAX "\x31\xc0"
#define CLEAR_AL "\x30\xc0"
#define LOAD_RBX "\x48\x8b\x1f"
#define TRAP "\x0f\x0b"
#define CALL(distance) "\xe8" distance "\x00\x00\x00"
#define HELPER RET

enum {
	IF_EQUAL = 4
};

static void check(struct code_image image, const struct late_entry *entries, size_t entry_count,
		  const struct exit_placement *exits, size_t exit_count)
{
	struct shortcut_placement placement;

	assert_true(place_shortcut(&image, BASE, &placement));
	assert_int_equal(placement.entries.count, entry_count);
	assert_int_equal(placement.exits.count, exit_count);
	for (size_t i = 0; i < entry_count; i++) {
		assert_int_equal(placement.entries.items[i].address, BASE + entries[i].address);
		assert_int_equal(placement.entries.items[i].size_register,
				 entries[i].size_register);
		assert_int_equal(placement.entries.items[i].frame_offset, entries[i].frame_offset);
		assert_int_equal(placement.entries.items[i].hands_over, entries[i].hands_over);
	}
	for (size_t i = 0; i < exit_count; i++) {
		assert_int_equal(placement.exits.items[i].address, BASE + exits[i].address);
		assert_int_equal(placement.exits.items[i].when, exits[i].when);
		assert_int_equal(placement.exits.items[i].condition, exits[i].condition);
		assert_int_equal(placement.exits.items[i].frame_offset, exits[i].frame_offset);
	}
	shortcut_placement_free(&placement);
}

static void check_refused(struct code_image image)
{
	struct shortcut_placement placement;

	assert_false(place_shortcut(&image, BASE, &placement));
}

#define LIST(type, ...) (const type[]){__VA_ARGS__}, ARRAY_SIZE(((type[]){__VA_ARGS__}))
#define ENTRIES(...) LIST(struct late_entry, __VA_ARGS__)
#define EXITS(...) LIST(struct exit_placement, __VA_ARGS__)

// 0: push; 1: `keep`; 4: load; 7: test; 10: je 14; 12: pop; 13: ret; and then the slow path.
#define SHORTCUT(keep) PUSH_RBX keep LOAD_RAX TEST_RAX JE "\x02" POP_RBX RET
// 14: call; 19: test; 22: je 24; 24: pop; 25: ret.
#define SLOW_PATH(distance) CALL(distance) TEST_RAX JE "\x00" POP_RBX RET

static void sees_the_shortcut_with_one_probe(MAYBE_UNUSED void **state)
{
	check(X86_TWO(SHORTCUT(MOV_RDI_TO_RBX) SLOW_PATH("\x07"), HELPER),
	      ENTRIES({10, X86_RBX, 16}, {14, X86_RBX, 16}),
	      EXITS({10, EXIT_IF_NOT_TAKEN, IF_EQUAL, X86_RAX, 16},
		    {22, EXIT_ALWAYS, IF_EQUAL, X86_RAX, 16}));
}

static void leaves_a_slow_path_in_another_function_to_a_return_probe(MAYBE_UNUSED void **state)
{
	// 0: load; 3: test; 6: je 14; 8: test; 11: je 13; 13: ret; 14: the handover.
	check(X86_TWO(LOAD_RAX TEST_RAX JE "\x06" TEST_RAX JE "\x00" RET JMP "\x00", HELPER),
	      ENTRIES({11, X86_RDI, 8}, {14, X86_RDI, 8, true}),
	      EXITS({11, EXIT_ALWAYS, IF_EQUAL, X86_RAX, 8}));
	// Here a call may hand over after it has been entered.
	check_refused(X86_TWO(LOAD_RAX TEST_RAX JE "\x02" JMP "\x01" RET, HELPER));
	// A jump into the middle of the function's own load is no handover.
	check_refused(
		X86_TWO(LOAD_RAX TEST_RAX JE "\x06" TEST_RAX JE "\x00" RET JMP "\xf1", HELPER));
}

static void needs_the_size_on_every_way_to_an_entry(MAYBE_UNUSED void **state)
{
	check_refused(X86_TWO(SHORTCUT("\x48\x8b\x3f") SLOW_PATH("\x07"), HELPER));
	// The slow path tries the shortcut again, and only rbx outlives its call.
	check(X86_TWO(SHORTCUT(MOV_RDI_TO_RBX) CALL("\x02") JMP "\xef", HELPER),
	      ENTRIES({10, X86_RBX, 16}, {14, X86_RBX, 16}),
	      EXITS({10, EXIT_IF_NOT_TAKEN, IF_EQUAL, X86_RAX, 16}));
	check_refused(X86_TWO(SHORTCUT(MOV_RDI_TO_RSI) CALL("\x02") JMP "\xef", HELPER));
	check_refused(X86_TWO(SHORTCUT(MOV_RDI_TO_RBX) CALL("\x05") LOAD_RBX JMP "\xec", HELPER));
}

static void never_steps_a_call_that_succeeds(MAYBE_UNUSED void **state)
{
	check_refused(X86_TWO(SHORTCUT(MOV_RDI_TO_RBX) CALL("\x02") POP_RBX RET, HELPER));
	check(X86(SHORTCUT(MOV_RDI_TO_RBX) CLEAR_EAX POP_RBX RET),
	      ENTRIES({10, X86_RBX, 16}, {14, X86_RBX, 16}),
	      EXITS({10, EXIT_IF_NOT_TAKEN, IF_EQUAL, X86_RAX, 16},
		    {17, EXIT_ALWAYS, -1, X86_RAX, 8}));
	check_refused(X86(SHORTCUT(MOV_RDI_TO_RBX) CLEAR_AL POP_RBX RET));
	// The failure shares the shortcut's return.
	check_refused(X86(SHORTCUT(MOV_RDI_TO_RBX) CLEAR_EAX JMP "\xfa"));
}

static void never_counts_a_call_twice(MAYBE_UNUSED void **state)
{
	// Two shortcuts, whose exits are 10 and 15. The first runs on into the second.
	check_refused(X86(TEST_RDI JE "\x07" LOAD_RAX JE "\x00" JMP "\x03" LOAD_RAX JE "\x00" RET));
}

static void refuses_ways_that_it_cannot_follow(MAYBE_UNUSED void **state)
{
	check_refused(X86(SHORTCUT(MOV_RDI_TO_RBX) POP_RBX JUMP_TO_RAX));
	check_refused(X86_TWO(SHORTCUT(MOV_RDI_TO_RBX) POP_RBX JMP "\x00", HELPER));
	check_refused(
		X86_TWO(SHORTCUT(MOV_RDI_TO_RBX) SYSCALL TEST_RAX JE "\x00" POP_RBX RET, HELPER));
	check_refused(X86_TWO(SHORTCUT(MOV_RDI_TO_RBX) PUSH_RBX SLOW_PATH("\x07"), HELPER));
	check_refused(ARM64(A64_CMP_X0, A64_BEQ_NEXT, A64_RET));
}

static void leaves_out_ways_that_abort(MAYBE_UNUSED void **state)
{
	check(X86_TWO(SHORTCUT(MOV_RDI_TO_RBX) CALL("\x00"), TRAP), ENTRIES({10, X86_RBX, 16}),
	      EXITS({10, EXIT_IF_NOT_TAKEN, IF_EQUAL, X86_RAX, 16}));
	check_refused(X86_TWO(SHORTCUT(MOV_RDI_TO_RBX) CALL("\x00"), HELPER));

	// This callee may return, but it calls abort, and padding follows the call to it.
	struct code_image asserts =
		X86_TWO(SHORTCUT(MOV_RDI_TO_RBX) CALL("\x03") LONG_NOP, CALL("\x7f") RET);

	check_refused(asserts);
	asserts.abort = BASE + 27 + 0x7f;
	check(asserts, ENTRIES({10, X86_RBX, 16}),
	      EXITS({10, EXIT_IF_NOT_TAKEN, IF_EQUAL, X86_RAX, 16}));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(sees_the_shortcut_with_one_probe),
		cmocka_unit_test(leaves_a_slow_path_in_another_function_to_a_return_probe),
		cmocka_unit_test(needs_the_size_on_every_way_to_an_entry),
		cmocka_unit_test(never_steps_a_call_that_succeeds),
		cmocka_unit_test(never_counts_a_call_twice),
		cmocka_unit_test(refuses_ways_that_it_cannot_follow),
		cmocka_unit_test(leaves_out_ways_that_abort),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
