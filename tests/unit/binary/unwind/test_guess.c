#include <string.h>

#include "binary/unwind/guess.h"
#include "binary/unwind/prologue.h"
#include "sources/uprobes/placement/image.h"
#include "unit.h"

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

static void ends_where_an_arm64_thread_exits(MAYBE_UNUSED void **state)
{
	const uint32_t selects_exit = 0xd2800ba8, selects_clone = 0xd2801b88;

	assert_int_equal(guess(ARM64(selects_exit, A64_SVC)).kind, RULE_OUTERMOST);
	assert_int_equal(guess(ARM64(selects_clone, A64_SVC)).kind, RULE_FRAME_POINTER);
}

// The call lies 16 bytes after the given start, which lies 16 bytes after the given ending.
#define AFTER(ending, start) X86(NOPS_12 ending start NOPS_12 CALL_NEXT POP_RBX RET NOPS_12 NOPS_12)
#define NOPS_12 "\x90\x90\x90\x90\x90\x90\x90\x90\x90\x90\x90\x90"
#define PADDING "\xcc\xcc\xcc\xcc"
#define SETS_RBP "\x55\x48\x89\xe5"
#define PUSHES_RBX "\x53\x90\x90\x90"

static enum rule_kind kind_at(struct code_image image, uint64_t offset)
{
	return unwind_guess(&image.code, BASE + offset, true).kind;
}

static void trusts_only_the_calling_functions_own_prologue(MAYBE_UNUSED void **state)
{
	assert_int_equal(kind_at(AFTER(PADDING, SETS_RBP), 37), RULE_FRAME_POINTER);
	assert_int_equal(kind_at(AFTER(PADDING, PUSHES_RBX), 37), RULE_FRAME);
	// The function before it keeps a frame pointer, and ends with no padding.
	assert_int_equal(
		kind_at(X86(NOPS_12 PADDING SETS_RBP
			    "\x90\x90\x90\x90\x90\x90\x90\x90\x90\x90" POP_RBP RET PUSHES_RBX
				    NOPS_12 CALL_NEXT POP_RBX RET NOPS_12 NOPS_12),
			53),
		RULE_FRAME);
}

static bool has_cfi_below(void *limit, uint64_t address)
{
	return address < *(uint64_t *)limit;
}

// Of each four functions, `keeping` set up a frame pointer. The first `with_cfi` have tables.
static bool is_usual(size_t functions, size_t keeping, size_t with_cfi)
{
	static uint8_t bytes[1000][16];
	uint64_t limit = BASE + with_cfi * sizeof(*bytes);

	memset(bytes, 0xcc, sizeof(bytes));
	for (size_t i = 0; i < functions; i++)
		memcpy(bytes[i], i % 4 < keeping ? SETS_RBP : PUSHES_RBX, sizeof(SETS_RBP) - 1);
	return prologue_is_usual(&(struct code){ARCH_X86_64, *bytes, BASE, sizeof(bytes)},
				 has_cfi_below, &limit);
}

static void judges_a_file_by_many_functions_that_have_no_tables(MAYBE_UNUSED void **state)
{
	assert_true(is_usual(1000, 3, 0));
	assert_false(is_usual(1000, 2, 0));
	assert_false(is_usual(100, 4, 0));
	assert_false(is_usual(1000, 4, 900));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(adds_up_what_the_epilogue_pops),
		cmocka_unit_test(is_not_misled_by_a_call_that_never_returns),
		cmocka_unit_test(falls_back_to_the_frame_pointer),
		cmocka_unit_test(ends_where_an_arm64_thread_exits),
		cmocka_unit_test(trusts_only_the_calling_functions_own_prologue),
		cmocka_unit_test(judges_a_file_by_many_functions_that_have_no_tables),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
