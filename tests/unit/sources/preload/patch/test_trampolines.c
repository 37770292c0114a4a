#include <string.h>
#include <sys/mman.h>

#include "sources/preload/patch/block.h"
#include "sources/uprobes/placement/image.h"
#include "unit.h"

#define LEA_NEXT_TO_RAX "\x48\x8d\x05\x00\x00\x00\x00"
#define CALL_RAX "\xff\xd0"
#define PADDING "\xcc\xcc\xcc\xcc"

static struct patch_site site;

static const char *place(struct code_image image)
{
	site = (struct patch_site){BASE};
	return patch_site_place(&site, &image, &(struct patch_plan){0});
}

static void whole_instructions_move(MAYBE_UNUSED void **state)
{
	assert_null(place(X86(PUSH_RBX TEST_RDI SUB_RSP RET)));
	assert_int_equal(site.moved_count, 3);
	assert_int_equal(site.patch_size, X86_JUMP_SIZE);
}

static void a_loop_into_the_first_bytes_is_refused(MAYBE_UNUSED void **state)
{
	assert_non_null(place(X86(PUSH_RBX TEST_RDI SUB_RSP JE "\xf7" RET)));
	assert_null(place(X86(PUSH_RBX TEST_RDI SUB_RSP JE "\xfe" RET)));
}

static void a_call_that_would_return_into_the_patch_is_refused(MAYBE_UNUSED void **state)
{
	assert_non_null(place(X86(PUSH_RBX CALL_RAX ADD_RSP RET)));
	assert_non_null(place(X86(SYSCALL TEST_RAX RET)));
	assert_null(place(X86(PUSH_RBX CALL_NEXT POP_RBX RET)));
}

static void padding_makes_room_for_a_short_function(MAYBE_UNUSED void **state)
{
	assert_null(place(X86_TWO(RET PADDING, SUB_RSP ADD_RSP RET)));
	assert_false(site.is_short);
	assert_null(place(X86_TWO(RET, SUB_RSP ADD_RSP RET)));
	assert_true(site.is_short);
	// What follows the return here is the rest of the same function.
	assert_non_null(place(X86(JE "\x01" RET TEST_RDI RET)));
}

static const char *place_running(struct code_image image)
{
	site = (struct patch_site){BASE};
	return patch_site_place_in_running_code(&site, &image, &(struct patch_plan){0});
}

static void running_code_has_one_instruction_changed(MAYBE_UNUSED void **state)
{
	assert_null(place_running(X86(PUSH_RBX TEST_RDI LEA_NEXT_TO_RAX POP_RBX RET)));
	assert_int_equal(site.patch_offset, 4);
	assert_int_equal(site.patch_size, X86_JUMP_SIZE);
	// None is long enough, so a short jump leads to the padding after the return.
	assert_null(place_running(X86(PUSH_RBX TEST_RDI POP_RBX RET PADDING PADDING "\xcc\xcc")));
	assert_int_equal(site.patch_offset, 1);
	assert_int_equal(site.patch_size, 2);
	assert_int_equal(site.relay, BASE + 11);
	assert_non_null(place_running(X86(PUSH_RBX TEST_RDI POP_RBX RET)));
}

static void only_what_can_be_undone_comes_before_the_patch(MAYBE_UNUSED void **state)
{
#define RDI_TO_R9 "\x49\x89\xf9"
#define R9_TO_RAX "\x4c\x89\xc8"
#define DECREMENT_RDI "\x48\x8d\x7f\xff"
	// %r9 holds no argument if it is written before it is read.
	assert_null(place_running(X86(RDI_TO_R9 DECREMENT_RDI LEA_NEXT_TO_RAX RET)));
	assert_int_equal(site.patch_offset, 7);
	assert_non_null(place_running(X86(R9_TO_RAX RDI_TO_R9 LEA_NEXT_TO_RAX RET)));
	// A call of malloc that took this branch would go unseen.
	assert_non_null(place_running(X86(TEST_RDI JE "\x07" LEA_NEXT_TO_RAX RET)));
}

static void a_landing_pad_stays_on_arm64(MAYBE_UNUSED void **state)
{
	assert_null(place(ARM64(A64_PUSH_FRAME, A64_RET)));
	assert_int_equal(site.patch_offset, 0);
	assert_null(place(ARM64(A64_PACIASP, A64_PUSH_FRAME, A64_RET)));
	assert_int_equal(site.patch_offset, 4);
	assert_non_null(place(ARM64(A64_BTI, A64_ADD_1_TO_X0, A64_CMP_X0, A64_BACK_TWO)));
	assert_non_null(place(ARM64(A64_SVC, A64_RET)));
}

static struct code code_of(const void *image, MAYBE_UNUSED uint64_t address)
{
	return ((const struct code_image *)image)->code;
}

static struct hook_block *block_for(const struct code_image *image, uint64_t function,
				    uint64_t block)
{
	struct patch_plan plan = {.sites = {&site, 1, 1}};

	assert_null(place(*image));
	site.kind = HOOK_NONE;
	return hook_block_make(&plan, &(struct block_place){function - BASE, block}, code_of,
			       image);
}

static void a_block_out_of_reach_is_refused(MAYBE_UNUSED void **state)
{
	struct code_image x86 = X86(SUB_RSP ADD_RSP RET);

	assert_null(block_for(&x86, 1ULL << 20, 1ULL << 32));

	struct code_image arm64 = ARM64(A64_PUSH_FRAME, A64_RET);

	assert_null(block_for(&arm64, 1ULL << 20, 1ULL << 28));
}

// Patches a copy of the code with a hook that only goes on, and calls it.
static uint64_t run_patched(struct code_image image, uint64_t argument, uint64_t *function)
{
	const size_t half = 64 << 10;
	char *memory = mmap(NULL, 2 * half, PROT_READ | PROT_WRITE | PROT_EXEC,
			    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	assert_ptr_not_equal(memory, MAP_FAILED);
	*function = (uintptr_t)memory + half;

	AUTO_FREE struct hook_block *block = block_for(&image, *function, (uintptr_t)memory);
	const struct hook *hook = block->hooks;

	memcpy(memory + half, image.code.bytes, image.code.size);
	memcpy(memory, block, block->size);
	memcpy((void *)hook->patched_address, hook->patch, hook->patch_size);
	__builtin___clear_cache(memory, memory + 2 * half);

	// On arm64 every patch enters the library, so only the original can be called here.
	// NOLINTNEXTLINE(misc-redundant-expression): it depends on the architecture
	uint64_t entry = ARCH_NATIVE == ARCH_X86_64 ? *function : hook->original;
	uint64_t result = ((uint64_t (*)(uint64_t))entry)(argument);

	munmap(memory, 2 * half);
	return result;
}

static void moved_instructions_do_the_same(MAYBE_UNUSED void **state)
{
	uint64_t function, result;

#ifdef __aarch64__
	const uint32_t adr_next = 0x10000020, cbz_over_next = 0xb4000040;

	result = run_patched(ARM64(adr_next, A64_RET), 0, &function);
	assert_int_equal(result, function + 4);
	for (uint64_t given = 0; given < 2; given++)
		assert_int_equal(run_patched(ARM64(cbz_over_next, A64_ADD_1_TO_X0, A64_RET), given,
					     &function),
				 given * 2);
#else
	result = run_patched(X86(LEA_NEXT_TO_RAX RET), 0, &function);
	assert_int_equal(result, function + 7);
	// The call's return address is what it pushed.
	result = run_patched(X86(CALL_NEXT "\x58" RET), 0, &function);
	assert_int_equal(result, function + 5);
	for (uint64_t given = 0; given <= 8; given += 8)
		assert_int_equal(run_patched(X86(TEST_RDI JE "\x04" SHIFT_RDI MOV_RDI_TO_RAX RET),
					     given, &function),
				 given / 8);
#endif
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(whole_instructions_move),
		cmocka_unit_test(a_loop_into_the_first_bytes_is_refused),
		cmocka_unit_test(a_call_that_would_return_into_the_patch_is_refused),
		cmocka_unit_test(padding_makes_room_for_a_short_function),
		cmocka_unit_test(running_code_has_one_instruction_changed),
		cmocka_unit_test(only_what_can_be_undone_comes_before_the_patch),
		cmocka_unit_test(a_landing_pad_stays_on_arm64),
		cmocka_unit_test(a_block_out_of_reach_is_refused),
		cmocka_unit_test(moved_instructions_do_the_same),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
