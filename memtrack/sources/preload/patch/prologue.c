#include "sources/preload/patch/prologue.h"

#include "sources/preload/patch/trampolines.h"

enum {
	RAX = 0,
	RSP = 4,
	RBP = 5,
	// No argument is passed in these, and the function changes them in any case.
	SCRATCH = 1 << RAX | 1 << 10 | 1 << 11,
	SHORT_JUMP_SIZE = 2,
	SHORT_REACH = 127,
	LONGEST_SWEEP = 64 << 10,
};

struct undoing prologue_undoing(const struct code *code, const struct instruction *instruction,
				unsigned int saved)
{
	const uint8_t *bytes = code->bytes + (instruction->address - code->address);
	const size_t size = instruction->next - instruction->address;
	const uint8_t rex = (*bytes & 0xf0) == 0x40 && size > 1 ? *bytes++ : 0, opcode = *bytes;
	const uint8_t operands = size > 1U + (rex != 0) ? bytes[1] : 0;
	const unsigned int middle = (operands >> 3 & 7) | (rex & 4) << 1;
	const unsigned int last = (operands & 7) | (rex & 1) << 3, free = saved | SCRATCH;
	const bool is_direct = operands >= 0xc0;
	struct undoing undoing = {.pushed = -1};

	if (instruction->flow != FLOW_NEXT)
		return undoing;
	if ((opcode & 0xf8) == 0x50 && (opcode != 0x50 + RSP || (rex & 1)))
		return (struct undoing){true, (int8_t)((opcode & 7) | (rex & 1) << 3)};
	// vfork takes its return address into %rdi or %rdx, as it has no arguments.
	if (!rex && (opcode == 0x5f || opcode == 0x5a))
		return (struct undoing){true, -1, .popped = opcode & 7};
	if (rex == 0x48 && opcode == 0x83 && operands == 0xec && bytes[2] < 0x80) // sub $n, %rsp
		return (struct undoing){true, -1, bytes[2]};
	if (opcode == 0x89 && !is_direct) // mov to a new frame's variable
		undoing.is_possible = operands >> 6 == 1 && last == RBP && (int8_t)bytes[2] < 0 &&
				      saved == 1 << RBP;
	else if (opcode == 0x84 || opcode == 0x85 || opcode == 0x39 || opcode == 0x3b ||
		 ((opcode | 2) == 0x83 && middle % 8 == 7)) // tests and comparisons
		undoing.is_possible = true;
	else if (opcode == 0x89 || (opcode & 0xc7) == 1 || (opcode | 2) == 0x83 || opcode == 0xc1)
		undoing.is_possible = is_direct && free >> last & 1; // mov, arithmetic and shifts
	else if (opcode == 0x8b || opcode == 0x8d || opcode == 0x63) // a load, lea or movslq
		undoing.is_possible = free >> middle & 1;
	else if (opcode == 0x0f && (operands & 0xf6) == 0xb6) // movzx and movsx
		undoing.is_possible = free >> ((bytes[2] >> 3 & 7) | (rex & 4) << 1) & 1;
	else // nop and endbr64
		undoing.is_possible = instruction->is_padding ||
				      (size == 4 && !memcmp(bytes, "\xf3\x0f\x1e\xfa", 4));
	return undoing;
}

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
		if (before->next + SHORT_REACH + PATCH_BLOCK_SIZE < from ||
		    before->next > from + SHORT_REACH)
			continue;
		for (uint64_t end = end_of_dead_padding(sweep, image, before),
			      relay = end - X86_JUMP_SIZE;
		     relay >= before->next; relay--)
			if (relay + SHORT_REACH - from <= 2ULL * SHORT_REACH &&
			    patch_is_one_store(relay, X86_JUMP_SIZE) && !is_taken(plan, relay))
				return relay;
	}
	return 0;
}

// Lists the function's first instructions, up to one that cannot be undone.
static void list_candidates(struct patch_site *site, const struct code *code)
{
	struct undoing undoing = {.is_possible = true};
	unsigned int saved = 0;

	for (uint64_t at = site->address;
	     undoing.is_possible && site->moved_count < MAX_MOVED_INSTRUCTIONS;) {
		struct instruction *moved = &site->moved[site->moved_count];

		if (!code_decode(code, at, moved) || !x86_64_can_move(code, moved) ||
		    moved->next - site->address > MAX_MOVED_BYTES)
			return;
		undoing = prologue_undoing(code, moved, saved);
		saved |= undoing.pushed < 0 ? 0 : 1U << undoing.pushed;
		at = moved->next;
		site->moved_count++;
	}
}

static bool choose(struct patch_site *site, const struct code_image *image,
		   const struct instruction *patched, uint8_t size)
{
	if (!patch_is_one_store(patched->address, size) ||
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
		if (relay && !choose(site, image, moved, SHORT_JUMP_SIZE))
			relay = 0;
	}
	vec_free(&sweep.instructions);
	site->relay = relay;
	return relay;
}

bool prologue_place(struct patch_site *site, const struct code_image *image,
		    const struct patch_plan *plan)
{
	list_candidates(site, &image->code);
	for (const struct instruction *moved = site->moved; moved < site->moved + site->moved_count;
	     moved++) {
		uint64_t wanted = moved->address + X86_JUMP_SIZE;
		uint64_t end = patch_ends_path(moved) && moved->next < wanted
				       ? patch_end_of_padding(&image->code, moved->next, wanted)
				       : moved->next;

		if (end >= wanted && choose(site, image, moved, X86_JUMP_SIZE))
			return true;
	}
	if (place_by_relay(site, image, plan))
		return true;
	// A function of one short instruction runs on into the next; see `is_short`.
	site->is_short = site->moved_count == 1 && patch_ends_path(site->moved) &&
			 site->moved->next - site->address < X86_JUMP_SIZE &&
			 !patch_is_jumped_into(image, site->address, site->moved->next + 1);
	return site->is_short &&
	       choose(site, image, site->moved, (uint8_t)(site->moved->next - site->address));
}
