#include "sources/preload/patch/prologue.h"

#include "binary/allocators/entry_points.h"
#include "sources/preload/patch/trampolines.h"

enum {
	RSP = 4,
	RBP = 5,
	// No argument is passed in %rax, %r10 and %r11, and the function changes them in any case.
	SCRATCH = 1 << 0 | 1 << 10 | 1 << 11,
	ARGUMENTS = 1 << 1 | 1 << 2 | 1 << 6 | 1 << 7 | 1 << 8 | 1 << 9,
	SHORT_JUMP_SIZE = 2,
	SHORT_REACH = 127,
	LONGEST_SWEEP = 64 << 10,
};

// The parts of an instruction. `middle` and `last` are the registers in its operands' byte.
struct parts {
	uint8_t rex, opcode, mode, middle, last;
	bool is_extended; // the opcode follows 0x0f
	const uint8_t *rest;
};

static struct parts parts_of(const struct code *code, const struct instruction *instruction)
{
	const uint8_t *at = code->bytes + (instruction->address - code->address);
	const uint8_t *end = code->bytes + (instruction->next - code->address);
	struct parts parts = {0};

	at += *at == 0x64 && at + 1 < end; // %fs:
	if ((*at & 0xf0) == 0x40 && at + 1 < end)
		parts.rex = *at++;
	parts.is_extended = *at == 0x0f && at + 1 < end;
	at += parts.is_extended;
	parts.opcode = *at++;

	const uint8_t operands = at < end ? *at++ : parts.opcode;

	parts.mode = operands >> 6;
	parts.middle = (operands >> 3 & 7) | (parts.rex & 4) << 1;
	parts.last = (operands & 7) | (parts.rex & 1) << 3;
	parts.rest = at;
	return parts;
}

static bool is_push(const struct parts *parts)
{
	return !parts->is_extended && (parts->opcode & 0xf8) == 0x50 && parts->last != RSP;
}

static struct undoing adding(uint8_t target, int32_t amount)
{
	// lea amount(target), target
	struct undoing undoing = {3, {target < 8 ? 0x48 : 0x4d, 0x8d, 0x80 | target % 8 * 9}};

	if (target % 8 == RSP)
		undoing.bytes[undoing.size++] = 0x24;
	memcpy(undoing.bytes + undoing.size, &amount, sizeof(amount));
	undoing.size += sizeof(amount);
	return undoing;
}

struct undoing prologue_undoing(const struct code *code, const struct instruction *instruction)
{
	const struct parts parts = parts_of(code, instruction);
	const bool is_wide = (parts.rex & 8) && !parts.is_extended;
	int32_t amount;

	if (is_push(&parts)) // pop
		return parts.last < 8 ? (struct undoing){1, {0x58 | parts.last}}
				      : (struct undoing){2, {0x41, 0x58 | parts.last % 8}};
	// vfork pops its return address into %rdi or %rdx, as it has no arguments.
	if (!parts.rex && !parts.is_extended && (parts.opcode == 0x5f || parts.opcode == 0x5a))
		return (struct undoing){1, {0x50 | parts.last}};
	if (is_wide && (parts.opcode | 2) == 0x83 && parts.mode == 3 && parts.middle == 5 &&
	    parts.last == RSP) { // sub $amount, %rsp
		amount = *parts.rest;
		if (parts.opcode == 0x81)
			memcpy(&amount, parts.rest, sizeof(amount));
		return parts.opcode == 0x81 || amount < 0x80 ? adding(RSP, amount)
							     : (struct undoing){0};
	}
	if (is_wide && parts.opcode == 0x8d && parts.mode == 1 && parts.middle == parts.last &&
	    parts.last % 8 != RSP) // lea amount(register), register
		return adding(parts.last, -(int8_t)*parts.rest);
	return (struct undoing){0};
}

// What the instructions so far have done, with a bit for each register.
struct history {
	unsigned int pushed, named;
	unsigned int dead; // written before they were read, so they held no argument
};

// Whether running the instruction again, after the undoing, is all that it needs.
static bool is_repeatable(const struct parts *parts, struct history *history)
{
	const uint8_t opcode = parts->opcode;
	const bool has_index = parts->mode != 3 && parts->last % 8 == RSP;
	const bool loads = parts->is_extended ? (opcode & 0xf6) == 0xb6 // movzx and movsx
					      : opcode == 0x8b || opcode == 0x8d || opcode == 0x63;
	const bool moves = !parts->is_extended && opcode == 0x89 && parts->mode == 3;
	const unsigned int target = 1U << (loads ? parts->middle : parts->last);

	history->named |= has_index ? ~0U : 1U << (loads ? parts->last : parts->middle);
	if (loads || moves)
		history->dead |= target & ARGUMENTS & ~history->named;
	history->named |= target;

	const bool is_free = target & (history->pushed | history->dead | SCRATCH);

	if (loads || moves || parts->is_extended)
		return (loads || moves) && is_free;
	if (opcode == 0x89) // mov to a new frame's variable
		return parts->mode == 1 && parts->last == RBP && (int8_t)*parts->rest < 0 &&
		       history->pushed == 1 << RBP;
	if (opcode == 0x84 || opcode == 0x85 || opcode == 0x39 || opcode == 0x3b ||
	    ((opcode | 2) == 0x83 && parts->middle % 8 == 7)) // tests and comparisons
		return true;
	// Arithmetic and shifts.
	return ((opcode & 0xc7) == 1 || (opcode | 2) == 0x83 || opcode == 0xc1) &&
	       parts->mode == 3 && is_free;
}

// Freeing NULL is no event, so a function may leave for that before it reaches the patch.
static bool leaves_on_null(const struct patch_site *site, const struct code *code,
			   const struct instruction *branch)
{
	const struct shape *shape = &entry_point_at(site->entry_point)->shape;

	return site->kind == HOOK_ALLOCATOR && shape->kind == SHAPE_FREE &&
	       shape->arguments[ROLE_PTR] == 0 && branch > site->moved &&
	       branch->address - branch[-1].address == 3 &&
	       !memcmp(code->bytes + (branch[-1].address - code->address), "\x48\x85\xff\x74", 4);
}

static bool can_be_undone(const struct patch_site *site, const struct code *code,
			  const struct instruction *instruction, struct history *history)
{
	const struct parts parts = parts_of(code, instruction);
	const bool is_landing_pad = parts.opcode == 0xf3 &&
				    instruction->next - instruction->address == 4 &&
				    !memcmp(parts.rest - 2, "\xf3\x0f\x1e\xfa", 4);

	if (instruction->flow != FLOW_NEXT)
		return leaves_on_null(site, code, instruction);
	if (instruction->is_padding || is_landing_pad)
		return true;
	if (!prologue_undoing(code, instruction).size)
		return is_repeatable(&parts, history);
	history->pushed |= is_push(&parts) ? 1U << parts.last : 0;
	history->named |= 1U << parts.last;
	return true;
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
	struct history history = {0};
	bool goes_on = true;

	for (uint64_t at = site->address; goes_on && site->moved_count < MAX_MOVED_INSTRUCTIONS;) {
		struct instruction *moved = &site->moved[site->moved_count];

		if (!code_decode(code, at, moved) || !x86_64_can_move(code, moved) ||
		    moved->next - site->address > MAX_MOVED_BYTES)
			return;
		goes_on = can_be_undone(site, code, moved, &history);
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
