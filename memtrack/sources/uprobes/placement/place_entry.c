#include "sources/uprobes/placement/placement.h"

enum {
	MAX_PROLOGUE_INSTRUCTIONS = 32,
	X86_IF_ZERO = 4
};

static uint8_t argument_register(enum architecture architecture, int position)
{
	static const uint8_t x86[] = {X86_RDI, X86_RSI, X86_RDX, X86_RCX, X86_R8, X86_R9};

	return architecture == ARCH_X86_64 ? x86[position] : (uint8_t)position;
}

static bool find_arguments(enum architecture architecture, const struct provenance *provenance,
			   unsigned int needed, struct entry_placement *placement)
{
	for (int position = 0; position < SHAPE_MAX_ARGUMENTS; position++) {
		uint8_t *holder = &placement->registers[position];

		*holder = NO_REGISTER;
		if (!(needed & (1U << position)))
			continue;
		for (int i = 0; i < REGISTER_COUNT; i++)
			if (provenance->origin[i] == argument_register(architecture, position))
				*holder = (uint8_t)i;
		if (*holder == NO_REGISTER)
			return false;
	}
	return true;
}

// Cold parts of a function lie apart from it and jump back, so one jump is followed.
static bool is_passed_once(const struct code_image *image, uint64_t first, uint64_t address)
{
	struct function_body body;

	function_body_read(&body, image, first, 1);

	bool once = function_body_at(&body, address) != NULL;

	vec_for_each (jump, &body.instructions)
		if ((jump->flow == FLOW_JUMP || jump->flow == FLOW_BRANCH) &&
		    jump->target > first && jump->target <= address)
			once = false;
	vec_free(&body.instructions);
	return once;
}

// `optional` is a register whose null value needs no probe, or NO_REGISTER.
static struct entry_placement place(const struct code_image *image, uint64_t function,
				    unsigned int needed, bool needs_frame, uint8_t optional)
{
	enum architecture architecture = image->code.architecture;
	struct entry_placement fallback = {.address = function}, candidate;
	struct provenance provenance;
	struct instruction instruction;
	uint64_t address = function;
	bool follows_null_test = false;

	provenance_start(&provenance);
	find_arguments(architecture, &provenance, needed, &fallback);
	for (int i = 0; i < MAX_PROLOGUE_INSTRUCTIONS; i++, address = instruction.next) {
		if (!code_decode(&image->code, address, &instruction) ||
		    !find_arguments(architecture, &provenance, needed, &candidate))
			break;
		if (TAKE(follows_null_test, false) && instruction.flow == FLOW_BRANCH &&
		    instruction.condition == X86_IF_ZERO)
			continue;
		follows_null_test = optional != NO_REGISTER && instruction.tested != NO_REGISTER &&
				    provenance.origin[instruction.tested] == optional;
		if (instruction.emulated) {
			candidate.address = address;
			candidate.emulated = true;
			return i == 0 || is_passed_once(image, function, address) ? candidate
										  : fallback;
		}
		if (instruction.flow != FLOW_NEXT ||
		    (needs_frame && (instruction.stack_effect != STACK_MOVED ||
				     instruction.stack_change || instruction.uses_link)))
			break;
		provenance_apply(&provenance, &instruction);
	}
	return fallback;
}

struct entry_placement place_entry(const struct code_image *image, uint64_t function,
				   unsigned int needed, bool needs_frame)
{
	return place(image, function, needed, needs_frame, NO_REGISTER);
}

struct entry_placement place_free(const struct code_image *image, uint64_t function, int position)
{
	struct entry_placement past_null =
		place(image, function, 1U << position, false,
		      argument_register(image->code.architecture, position));

	return past_null.emulated ? past_null : place_entry(image, function, 1U << position, false);
}
