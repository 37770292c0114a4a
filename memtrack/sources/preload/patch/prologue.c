#include "sources/preload/patch/prologue.h"

#include "sources/preload/patch/trampolines.h"
#include "sources/preload/patch/undoing.h"

enum {
	SHORT_JUMP_SIZE = 2,
	SHORT_REACH = 127,
	LONGEST_SWEEP = 64 << 10,
};

static bool is_taken(const struct patch_plan *plan, uint64_t relay)
{
	vec_for_each (site, &plan->sites) {
		uint64_t patch = site->address + site->patch_offset;

		if ((site->relay &&
		     relay - site->relay + X86_JUMP_SIZE - 1 < 2 * X86_JUMP_SIZE - 1) ||
		    (relay + X86_JUMP_SIZE > site->address &&
		     relay < patch + MAX(site->patch_size, X86_JUMP_SIZE)))
			return true;
	}
	return false;
}

// The instructions of the functions around an address, from a place where one is known to start.
struct sweep {
	VEC(struct instruction) instructions;
};

static struct sweep sweep_around(const struct code_image *image, uint64_t function)
{
	struct sweep sweep = {0};
	uint64_t first = function, last = function + 2 * SHORT_REACH, start, end;
	struct instruction instruction;

	for (uint64_t at = function - SHORT_REACH; at < function + 2 * SHORT_REACH; at += 8)
		if (image->function_bounds(image->context, at, &start, &end) &&
		    end - start <= LONGEST_SWEEP) {
			first = MIN(first, start);
			last = MAX(last, end);
		}
	for (uint64_t at = first; at < last && code_decode(&image->code, at, &instruction);
	     at = instruction.next)
		vec_push(&sweep.instructions, instruction);
	return sweep;
}

static bool is_entered(const struct sweep *sweep, const struct code_image *image, uint64_t address)
{
	uint64_t start, end;

	vec_for_each (instruction, &sweep->instructions)
		if (instruction->target == address)
			return true;
	return image->function_bounds(image->context, address, &start, &end) && start == address;
}

// Padding aligns the code after it. It never runs if it follows a jump or a return, and nothing
// leads into it. Returns its end, which is its start if there is none.
static uint64_t end_of_dead_padding(const struct sweep *sweep, const struct code_image *image,
				    const struct instruction *before)
{
	const struct instruction *end = sweep->instructions.items + sweep->instructions.count;
	const struct instruction *padding = before + 1;
	uint64_t start, function_end;

	if (!patch_ends_path(before) &&
	    !(before->flow == FLOW_CALL && !before->is_system_call &&
	      image->function_bounds(image->context, before->address, &start, &function_end) &&
	      function_end == before->next))
		return before->next;
	while (padding < end && patch_is_padding(&image->code, padding) &&
	       !is_entered(sweep, image, padding->address))
		padding++;
	return padding[-1].next % 8 ? before->next : padding[-1].next;
}

static uint64_t find_relay(const struct sweep *sweep, const struct code_image *image,
			   const struct patch_plan *plan, uint64_t from)
{
	vec_for_each (before, &sweep->instructions) {
		if (before->next + SHORT_REACH + FETCH_BLOCK_SIZE < from ||
		    before->next > from + SHORT_REACH)
			continue;
		for (uint64_t end = end_of_dead_padding(sweep, image, before),
			      relay = end - X86_JUMP_SIZE;
		     relay >= before->next; relay--)
			if (relay + SHORT_REACH - from <= 2ULL * SHORT_REACH &&
			    patch_fits_block(relay, X86_JUMP_SIZE, FETCH_BLOCK_SIZE) &&
			    !is_taken(plan, relay))
				return relay;
	}
	return 0;
}

// Lists the function's first instructions, up to one that cannot be undone.
static void list_candidates(struct patch_site *site, const struct code *code)
{
	struct prologue_history history = {0};
	bool goes_on = true;

	for (uint64_t at = site->address; goes_on && site->moved_count < MAX_MOVED_INSTRUCTIONS;) {
		struct instruction *moved = &site->moved[site->moved_count];

		if (!code_decode(code, at, moved) || !x86_64_can_move(code, moved) ||
		    moved->next - site->address > MAX_MOVED_BYTES)
			return;
		goes_on = undoing_is_possible(site, code, moved, &history);
		at = moved->next;
		site->moved_count++;
	}
}

static bool choose(struct patch_site *site, const struct code_image *image,
		   const struct instruction *patched, uint8_t size, size_t block_size)
{
	if (!patch_fits_block(patched->address, size, block_size) ||
	    patch_is_jumped_into(image, site->address, MAX(patched->address + size, patched->next)))
		return false;
	site->moved_count = (uint8_t)(patched - site->moved + 1);
	site->patch_offset = (uint8_t)(patched->address - site->address);
	site->patch_size = size;
	return true;
}

static bool place_by_relay(struct patch_site *site, const struct code_image *image,
			   const struct patch_plan *plan)
{
	struct sweep sweep = sweep_around(image, site->address);
	uint64_t relay = 0;

	for (const struct instruction *moved = site->moved;
	     !relay && moved < site->moved + site->moved_count; moved++) {
		if (moved->next - moved->address >= SHORT_JUMP_SIZE)
			relay = find_relay(&sweep, image, plan, moved->address + SHORT_JUMP_SIZE);
		if (relay && !choose(site, image, moved, SHORT_JUMP_SIZE, FETCH_BLOCK_SIZE))
			relay = 0;
	}
	vec_free(&sweep.instructions);
	site->relay = relay;
	return relay;
}

static bool place_whole_jump(struct patch_site *site, const struct code_image *image,
			     size_t block_size)
{
	for (const struct instruction *moved = site->moved; moved < site->moved + site->moved_count;
	     moved++) {
		uint64_t wanted = moved->address + X86_JUMP_SIZE;
		uint64_t end = patch_ends_path(moved) && moved->next < wanted
				       ? patch_end_of_padding(&image->code, moved->next, wanted)
				       : moved->next;

		if (end >= wanted && choose(site, image, moved, X86_JUMP_SIZE, block_size))
			return true;
	}
	return false;
}

bool prologue_place(struct patch_site *site, const struct code_image *image,
		    const struct patch_plan *plan)
{
	list_candidates(site, &image->code);
	if (place_whole_jump(site, image, FETCH_BLOCK_SIZE) || place_by_relay(site, image, plan) ||
	    place_whole_jump(site, image, CACHE_LINE_SIZE))
		return true;
	// A function of one short instruction runs on into the next; see `is_short`.
	site->is_short = site->moved_count == 1 && patch_ends_path(site->moved) &&
			 site->moved->next - site->address < X86_JUMP_SIZE &&
			 !patch_is_jumped_into(image, site->address, site->moved->next + 1);
	return site->is_short &&
	       choose(site, image, site->moved, (uint8_t)(site->moved->next - site->address),
		      CACHE_LINE_SIZE);
}
