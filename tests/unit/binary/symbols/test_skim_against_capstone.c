// code_skim() must agree with the full decoder wherever that knows the instruction.
#include <dlfcn.h>
#include <fcntl.h>
#include <gnu/libc-version.h>

#include "binary/code/decoders.h"
#include "binary/symbols/elf_file.h"
#include "seeded.h"
#include "unit.h"

// Returns whether capstone was spared, and sets `*next` to where the instruction ends.
static bool check_instruction(const struct code *code, uint64_t address, uint64_t *next)
{
	struct instruction full, skimmed, quick = {.address = address};

	*next = address + 1;
	if (!code_decode(code, address, &full))
		return false;
	*next = full.next;
	assert_true(code_skim(code, address, &skimmed));
	assert_int_equal(skimmed.next, full.next);
	assert_int_equal(skimmed.flow, full.flow);
	assert_int_equal(skimmed.target, full.target);
	assert_int_equal(skimmed.stack_effect, full.stack_effect);
	assert_int_equal(skimmed.stack_change, full.stack_change);
	assert_int_equal(skimmed.popped, full.popped);
	return x86_64_skim(code, address, &quick);
}

static void agrees_on_libc(MAYBE_UNUSED void **state)
{
	Dl_info libc;

	assert_true(dladdr(gnu_get_libc_version(), &libc));

	struct elf_file *file = elf_file_open(open(libc.dli_fname, O_RDONLY | O_CLOEXEC));
	struct span text = elf_file_section_span(file, ".text");
	struct code code = {ARCH_NATIVE, text.bytes, text.address, text.size};
	size_t count = 0, spared = 0;

	for (uint64_t address = code.address; address < code.address + code.size; count++)
		spared += check_instruction(&code, address, &address);
	assert_true(count > 100000);
	assert_true(ARCH_NATIVE != ARCH_X86_64 || spared > count / 4 * 3);
	elf_file_close(file);
}

static void agrees_on_random_bytes(MAYBE_UNUSED void **state)
{
	static uint8_t bytes[1 << 18];
	struct code code = {ARCH_X86_64, bytes, 1ULL << 40, sizeof(bytes)};
	uint64_t seed = 1, next;
	size_t spared = 0;

	for (size_t i = 0; i < sizeof(bytes); i++)
		bytes[i] = (uint8_t)seeded_below(&seed, 256);
	for (size_t i = 0; i < sizeof(bytes); i++)
		spared += check_instruction(&code, code.address + i, &next);
	assert_true(spared > sizeof(bytes) / 3);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(agrees_on_libc),
		cmocka_unit_test(agrees_on_random_bytes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
