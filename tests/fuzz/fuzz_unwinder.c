// SOURCES: binary/unwind/cfi_*.c binary/unwind/lookup.c
// The input is both the CFI and the stack that it is applied to.
#include "binary/unwind/lookup.h"
#include "binary/unwind/step.h"
#include "fuzz.h"

enum {
	ADDRESS = 0x10000,
	HEADER_SIZE = 28,
	MAX_STEPS = 16,
	MAX_ENTRIES = 16
};

static bool read_word(void *memory, uint64_t address, uint64_t *word)
{
	const struct span *stack = memory;

	if (stack->size < 8 || address - stack->address > stack->size - 8)
		return false;
	memcpy(word, stack->bytes + (address - stack->address), 8);
	return true;
}

static void walk(const struct cfi_table *table, struct span *input, uint64_t pc)
{
	struct unwind_registers registers = {pc, ADDRESS, ADDRESS + 32, ADDRESS + 64, false, false};

	for (int i = 0; i < MAX_STEPS; i++) {
		struct unwind_rule rule =
			unwind_lookup(table, input, registers.pc, registers.at_return_address);
		struct unwind_registers before = registers;

		if (unwind_step(&rule, &registers, 0, read_word, input) != UNWIND_MORE)
			break;
		// Only a signal frame may lead down the stack, so every walk ends.
		REQUIRE(rule.kind == RULE_SIGNAL || !before.at_return_address ||
			registers.sp > before.sp);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct span input = {data, size, ADDRESS};

	for (int is_debug_frame = 0; is_debug_frame < 2; is_debug_frame++) {
		struct cfi_table table = {.frames = input, .is_debug_frame = is_debug_frame};
		struct cfi_entry entry;
		size_t offset = 0, at;

		if (size > HEADER_SIZE)
			table.header =
				(struct span){data + size - HEADER_SIZE, HEADER_SIZE, ADDRESS};
		cfi_header_frames_address(&table.header);
		walk(&table, &input, ADDRESS);
		cfi_index_build(&table);
		for (int i = 0; i < MAX_ENTRIES && cfi_next(&table, &offset, &at, &entry); i++) {
			walk(&table, &input, entry.start);
			walk(&table, &input, entry.end - 1);
		}
		free(table.index);
	}
	return 0;
}
