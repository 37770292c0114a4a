// libdw is an independent reader of the same tables.
#include <dlfcn.h>
#include <dwarf.h>
#include <elfutils/libdw.h>
#include <fcntl.h>
#include <gnu/libc-version.h>

#include "binary/symbols/elf_file.h"
#include "binary/unwind/cfi.h"
#include "unit.h"

#ifdef __aarch64__
static const int base_registers[] = {[BASE_SP] = 31, [BASE_FP] = 29, [BASE_SPARE] = 30};
#else
static const int base_registers[] = {[BASE_SP] = 7, [BASE_FP] = 6, [BASE_SPARE] = 3};
#endif

static void check_saved(Dwarf_Frame *frame, int number, uint8_t where, int32_t offset)
{
	Dwarf_Op storage[3], *operations;
	size_t count;

	assert_int_equal(dwarf_frame_register(frame, number, storage, &operations, &count), 0);

	bool at_cfa = count == 2 && operations[0].atom == DW_OP_call_frame_cfa &&
		      operations[1].atom == DW_OP_plus_uconst;

	assert_int_equal(where == SAVED_AT_CFA && offset, at_cfa);
	if (at_cfa)
		assert_int_equal((int64_t)offset, operations[1].number);
}

// Returns whether the row was a plain one, which is what can be compared.
static bool check_row(Dwarf_CFI *theirs, const struct cfi_table *ours, uint64_t address,
		      uint64_t *next)
{
	AUTO_FREE Dwarf_Frame *frame = NULL;
	struct cfi_entry entry;
	Dwarf_Op *cfa;
	size_t count;

	assert_int_equal(dwarf_cfi_addrframe(theirs, address, &frame), 0);
	assert_true(cfi_find(ours, address, &entry));

	int return_register = dwarf_frame_info(frame, NULL, next, NULL);
	struct unwind_rule rule = cfi_rule(&entry, address);

	if (rule.kind != RULE_FRAME || dwarf_frame_cfa(frame, &cfa, &count) || count != 1)
		return false;
	assert_int_equal(base_registers[rule.base], cfa->number);
	assert_int_equal((int64_t)rule.cfa_offset, cfa->number2);
	check_saved(frame, return_register, rule.return_saved, rule.return_offset);
	check_saved(frame, base_registers[BASE_FP], rule.fp_saved, rule.fp_offset);
	return true;
}

static void every_row_of_libc_agrees(MAYBE_UNUSED void **state)
{
	Dl_info libc;

	assert_true(dladdr(gnu_get_libc_version(), &libc));

	struct elf_file *file = elf_file_open(open(libc.dli_fname, O_RDONLY | O_CLOEXEC));
	struct cfi_table table = {.frames = elf_file_section_span(file, ".eh_frame"),
				  .header = elf_file_section_span(file, ".eh_frame_hdr")};
	Dwarf_CFI *theirs = dwarf_getcfi_elf(file->elf);
	size_t rows = 0, compared = 0;

	// Through the header first, and then through an index of our own.
	for (int pass = 0; pass < 2; pass++) {
		struct cfi_entry entry;

		if (pass)
			cfi_index_build(&table);
		for (size_t offset = 0, at; cfi_next(&table, &offset, &at, &entry);)
			for (uint64_t address = entry.start; address < entry.end; rows++)
				compared += check_row(theirs, &table, address, &address);
	}
	assert_true(rows > 10000);
	assert_true(compared > rows / 100 * 99);
	free(table.index);
	dwarf_cfi_end(theirs);
	elf_file_close(file);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_row_of_libc_agrees),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
