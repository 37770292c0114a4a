// Decides whether a function's first instructions can be replaced by a jump. They must be ones that
// can run elsewhere, and nothing may jump into the middle of them.
#include "binary/allocators/function_body.h"
#include "sources/preload/patch/prologue.h"
#include "sources/preload/patch/trampolines.h"

enum {
	// For a function whose end is not known: how far to look for jumps back to its start.
	SWEEP_BYTES = 2048
};

bool patch_ends_path(const struct instruction *instruction)
{
	return instruction->flow != FLOW_NEXT && instruction->flow != FLOW_CALL &&
	       instruction->flow != FLOW_BRANCH;
}

static bool leads_into(const struct instruction *instruction, uint64_t after, uint64_t end)
{
	return (instruction->flow == FLOW_JUMP || instruction->flow == FLOW_BRANCH) &&
	       instruction->target > after && instruction->target < end;
}

// Only a loop can lead back, from the function itself or from a cold part that it jumps to.
bool patch_is_jumped_into(const struct code_image *image, uint64_t function, uint64_t end)
{
	struct function_body body;
	struct instruction swept;
	bool found = false;

	function_body_read(&body, image, function, 1);
	vec_for_each (instruction, &body.instructions)
		found |= leads_into(instruction, function, end);
	for (uint64_t at = function; !body.instructions.count && at < function + SWEEP_BYTES &&
				     code_decode(&image->code, at, &swept);
	     at = swept.next)
		found |= leads_into(&swept, function, end);
	vec_free(&body.instructions);
	return found;
}

bool patch_is_padding(const struct code *code, const struct instruction *instruction)
{
	return instruction->is_padding || code->bytes[instruction->address - code->address] == 0xcc;
}

uint64_t patch_end_of_padding(const struct code *code, uint64_t address, uint64_t wanted)
{
	struct instruction padding;

	while (address < wanted && code_decode(code, address, &padding) &&
	       patch_is_padding(code, &padding))
		address = padding.next;
	return MIN(address, wanted);
}

static const char *place_x86_64(struct patch_site *site, const struct code_image *image)
{
	uint64_t end = site->address, wanted = site->address + X86_JUMP_SIZE;

	while (end < wanted) {
		struct instruction *moved = &site->moved[site->moved_count++];

		if (!code_decode(&image->code, end, moved) || !x86_64_can_move(&image->code, moved))
			return "it starts with an instruction that cannot be moved";
		end = moved->next;
		if (end < wanted && patch_ends_path(moved)) {
			end = patch_end_of_padding(&image->code, end, wanted);
			break;
		}
	}
	site->is_short = end < wanted;
	site->patch_size = (uint8_t)(MIN(end, wanted) - site->address);
	// The code after a short one must be another function, not the rest of this one.
	if (patch_is_jumped_into(image, site->address, end + site->is_short))
		return "its own code jumps into its first instructions";
	return NULL;
}

static const char *place_arm64(struct patch_site *site, const struct code_image *image)
{
	const struct code *code = &image->code;

	if (!code_contains(code, site->address, 4))
		return "its code is not in the file";
	// An indirect call must land on this instruction, so it stays.
	site->patch_offset = arm64_is_landing_pad(code, site->address) ? 4 : 0;
	site->patch_size = 4;
	for (uint64_t at = site->address; at <= site->address + site->patch_offset; at += 4) {
		if (!code_contains(code, at, 4) || !arm64_can_move(code, at))
			return "it starts with an instruction that cannot be moved";
		site->moved[site->moved_count++] = (struct instruction){at, at + 4};
	}
	if (site->patch_offset && patch_is_jumped_into(image, site->address, site->address + 8))
		return "its own code jumps into its first instructions";
	return NULL;
}

static void forget_placement(struct patch_site *site)
{
	site->moved_count = site->patch_offset = site->patch_size = 0;
	site->is_short = false;
	site->relay = 0;
}

const char *patch_site_place_in_running_code(struct patch_site *site,
					     const struct code_image *image,
					     const struct patch_plan *plan)
{
	forget_placement(site);
	if (image->code.architecture != ARCH_X86_64)
		return place_arm64(site, image);
	return prologue_place(site, image, plan)
		       ? NULL
		       : "none of its first instructions can become a jump by itself";
}

// A jump at the very start is a little faster, as it leaves nothing to undo.
const char *patch_site_place(struct patch_site *site, const struct code_image *image,
			     const struct patch_plan *plan)
{
	if (image->code.architecture != ARCH_X86_64)
		return place_arm64(site, image);

	struct patch_site other = *site;
	const char *problem = place_x86_64(site, image);

	if ((!problem && !site->is_short) || patch_site_place_in_running_code(&other, image, plan))
		return problem;
	*site = other;
	return NULL;
}
