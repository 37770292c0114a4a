#include "record/heapscan/frame_slots.h"

#include <string.h>

enum {
	WORD = sizeof(uint64_t),
#ifdef __aarch64__
	ARGUMENT_REGISTERS = 8,
	MOST_SAVED = 12, // the frame record and x19 to x28
#else
	ARGUMENT_REGISTERS = 6,
	MOST_SAVED = 6, // under the return address, at the top of a frame
	SAVED_VECTORS_SIZE = 8 * 16,
#endif
};

#ifdef __aarch64__
// How many of x19 to x30 an stp or str puts on the stack.
static uint64_t registers_saved_by(const uint8_t *bytes, MAYBE_UNUSED uint64_t size)
{
	uint32_t word;

	memcpy(&word, bytes, sizeof(word));

	bool is_pair = (word & 0xff4003e0) == 0xa90003e0;
	bool is_single = (word & 0xfec003e0) == 0xf80003e0;

	return (word & 31) >= 19 && (word & 31) <= 30 ? 2 * is_pair + is_single : 0;
}
#else
static uint64_t registers_saved_by(const uint8_t *bytes, uint64_t size)
{
	return size <= 2 && (bytes[size - 1] & 0xf8) == 0x50; // push
}
#endif

static uint64_t count_saved_registers(const struct code_point *point)
{
	uint64_t start, end, count = 0;
	struct instruction instruction;

	if (!point->file ||
	    !module_function_bounds(point->file->module, point->address, &start, &end))
		return MOST_SAVED;

	struct code code = elf_file_code_at(module_file(point->file->module), start);

	for (uint64_t at = start; at < end && code_decode(&code, at, &instruction);
	     at = instruction.next)
		count +=
			registers_saved_by(code.bytes + (at - code.address), instruction.next - at);
	return MIN(count, MOST_SAVED);
}

void frame_slots_add_unsaved(range_set *set, uint64_t bottom, uint64_t top,
			     const struct code_point *point, uint32_t named_arguments)
{
	uint64_t saved = count_saved_registers(point);

	// Never too few: a part that the compiler has moved out of its function saves nothing
	// itself.
	if (!saved && !named_arguments && top - bottom > 2 * WORD)
		saved = MOST_SAVED;
#ifdef __aarch64__
	const uint64_t arguments_end = top;

	// The frame record comes first. With a stack protector, the variables lie under it.
	const uint64_t record =
		point->rule.fp_saved == SAVED_AT_CFA ? top + point->rule.fp_offset : bottom;

	range_set_add(set, bottom, top, 0);
	range_set_remove(set, record, record + saved * WORD);
#else
	const uint64_t locals_end = top - (saved + 1) * WORD;
	const uint64_t arguments_end = (locals_end & ~15ULL) - SAVED_VECTORS_SIZE;

	range_set_add(set, bottom, locals_end, 0);
#endif
	if (named_arguments)
		range_set_remove(set, arguments_end - (ARGUMENT_REGISTERS - named_arguments) * WORD,
				 arguments_end);
}
