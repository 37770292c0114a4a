// SOURCES: code/*.c allocators/place_*.c allocators/function_body.c unwind/guess.c
// LIBRARIES: capstone
#include "../unit/allocators/image.h"
#include "fuzz.h"
#include "unwind/guess.h"

static void check(const struct code_image *image, unsigned int needed, bool needs_frame)
{
	struct entry_placement entry = place_entry(image, BASE, needed, needs_frame);
	struct instruction instruction;
	exit_list exits = {0};

	REQUIRE(entry.address == BASE ||
		(code_decode(&image->code, entry.address, &instruction) && instruction.emulated));
	for (int i = 0; i < SHAPE_MAX_ARGUMENTS; i++)
		REQUIRE(!(needed >> i & 1) || entry.registers[i] < REGISTER_COUNT);
	place_exits(image, BASE, &exits);
	vec_for_each (exit, &exits)
		REQUIRE(code_decode(&image->code, exit->address, &instruction) &&
			instruction.flow == (exit->condition < 0 ? FLOW_RETURN : FLOW_BRANCH) &&
			exit->result_register < REGISTER_COUNT);
	vec_free(&exits);
	unwind_guess(&image->code, BASE, needs_frame);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (size < 3)
		return 0;

	struct code_image image = image_of(data[0] >> 7 ? ARCH_ARM64 : ARCH_X86_64, data + 2,
					   size - 2, data[1] % (size - 2));

	image_slot_target = BASE + data[1];
	check(&image, data[0] & 0x3f, data[0] & 0x40);
	return 0;
}
