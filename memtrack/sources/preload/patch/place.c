// Decides whether a function's first instructions can be replaced by a jump. They must be ones that
// can run elsewhere, and nothing may jump into the middle of them.
#include "binary/allocators/function_body.h"
#include "sources/preload/patch/sites.h"
#include "sources/preload/patch/trampolines.h"

enum {
	// For a function whose end is not known: how far to look for jumps back to its start.
	SWEEP_BYTES = 2048
};

static bool ends_path(const struct instruction *instruction)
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
static bool is_jumped_into(const struct code_image *image, uint64_t function, uint64_t end)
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

static uint64_t end_of_padding(const struct code *code, uint64_t address, uint64_t wanted)
{
	struct instruction padding;

	while (address < wanted && code_decode(code, address, &padding) &&
	       (padding.is_padding || code->bytes[address - code->address] == 0xcc))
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
		if (end < wanted && ends_path(moved)) {
			end = end_of_padding(&image->code, end, wanted);
			break;
		}
	}
	site->is_short = end < wanted;
	site->patch_size = (uint8_t)(MIN(end, wanted) - site->address);
	// The code after a short one must be another function, not the rest of this one.
	if (is_jumped_into(image, site->address, end + site->is_short))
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
	if (site->patch_offset && is_jumped_into(image, site->address, site->address + 8))
		return "its own code jumps into its first instructions";
	return NULL;
}

const char *patch_site_place(struct patch_site *site, const struct code_image *image)
{
	return image->code.architecture == ARCH_X86_64 ? place_x86_64(site, image)
						       : place_arm64(site, image);
}
