// SOURCES: binary/code/*.c sources/uprobes/placement/place_*.c binary/allocators/function_body.c
// SOURCES: binary/unwind/guess.c binary/unwind/return_search.c binary/unwind/prologue.c
// LIBRARIES: capstone
#include "../unit/sources/uprobes/placement/image.h"
#include "binary/unwind/guess.h"
#include "fuzz.h"

// Takes one way through the function, as `choices` says, and plays the BPF program along it.
static void walk_shortcut(const struct code_image *image,
			  const struct shortcut_placement *placement, uint64_t choices)
{
	struct instruction step = {.next = BASE};
	uint32_t holders = 1U << X86_RDI;
	int64_t frame_offset = 8;
	bool is_entered = false, is_null = false, is_outdated = false, was_stepped = false;
	int reports = 0;

	for (int i = 0; i < 200 && code_decode(&image->code, step.next, &step); i++) {
		bool is_taken = step.flow == FLOW_JUMP ||
				(step.flow == FLOW_BRANCH && choices >> i % 64 & 1);

		vec_for_each (entry, &placement->entries)
			if (entry->address == step.address) {
				was_stepped |= !step.emulated;
				REQUIRE(holders >> entry->size_register & 1 &&
					entry->frame_offset == frame_offset);
				is_entered = true;
			}
		vec_for_each (exit, &placement->exits)
			if (exit->address == step.address &&
			    (exit->when == EXIT_ALWAYS ||
			     is_taken == (exit->when == EXIT_IF_TAKEN))) {
				REQUIRE(exit->frame_offset == frame_offset);
				reports += TAKE(is_entered, false);
			}
		if (step.flow == FLOW_RETURN) {
			REQUIRE(!is_entered && !is_outdated && (is_null || !was_stepped) &&
				(reports == 1 || (!reports && is_null)));
			return;
		}
		// Such a way may be one that aborts, which needs no probe.
		if (step.flow == FLOW_TRAP || (step.flow == FLOW_CALL && !is_entered) ||
		    (step.flow == FLOW_CALL && step.target >= BASE && step.target < image_end) ||
		    (is_taken && step.target >= image_split))
			return;
		if (step.flow == FLOW_CALL || step.written & 1U << X86_RAX) {
			is_outdated |= reports > 0; // fine on a way that never returns
			is_null = step.cleared == X86_RAX;
		}

		bool copies = step.copy_to != NO_REGISTER && holders >> step.copy_from & 1;

		holders &= step.flow == FLOW_CALL ? 0xf048 : ~step.written;
		holders |= copies ? 1U << step.copy_to : 0;
		frame_offset -= step.stack_change;
		step.next = is_taken ? step.target : step.next;
	}
}

static void check_shortcut(const struct code_image *image)
{
	struct shortcut_placement placement;

	if (!place_shortcut(image, BASE, &placement))
		return;
	for (uint64_t i = 0; i < 32; i++)
		walk_shortcut(image, &placement, i * 0x9e3779b97f4a7c15ULL);
	shortcut_placement_free(&placement);
}

static void check(const struct code_image *image, unsigned int needed, bool needs_frame)
{
	struct entry_placement entry = place_entry(image, BASE, needed, needs_frame);
	struct instruction instruction;
	exit_list exits = {0};

	REQUIRE(entry.address == BASE ||
		(code_decode(&image->code, entry.address, &instruction) && instruction.emulated));
	for (int i = 0; i < SHAPE_MAX_ARGUMENTS; i++)
		REQUIRE(!(needed >> i & 1) || entry.registers[i] < REGISTER_COUNT);
	entry = place_free(image, BASE, 0);
	REQUIRE(entry.registers[0] < REGISTER_COUNT);
	place_exits(image, BASE, &exits);
	vec_for_each (exit, &exits)
		REQUIRE(code_decode(&image->code, exit->address, &instruction) &&
			instruction.flow == (exit->condition < 0 ? FLOW_RETURN : FLOW_BRANCH) &&
			exit->result_register < REGISTER_COUNT);
	vec_free(&exits);
	check_shortcut(image);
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
