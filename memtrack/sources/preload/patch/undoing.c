#include "sources/preload/patch/undoing.h"

#include <string.h>

#include "binary/allocators/entry_points.h"

enum {
	RSP = 4,
	RBP = 5,
	// No argument is passed in %rax, %r10 and %r11, and the function changes them in any case.
	SCRATCH = 1 << 0 | 1 << 10 | 1 << 11,
	ARGUMENTS = 1 << 1 | 1 << 2 | 1 << 6 | 1 << 7 | 1 << 8 | 1 << 9,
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

struct undoing undoing_of(const struct code *code, const struct instruction *instruction)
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

// Whether running the instruction again, after the undoing, is all that it needs.
static bool is_repeatable(const struct parts *parts, struct prologue_history *history)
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

bool undoing_is_possible(const struct patch_site *site, const struct code *code,
			 const struct instruction *instruction, struct prologue_history *history)
{
	const struct parts parts = parts_of(code, instruction);
	const bool is_landing_pad = parts.opcode == 0xf3 &&
				    instruction->next - instruction->address == 4 &&
				    !memcmp(parts.rest - 2, "\xf3\x0f\x1e\xfa", 4);

	if (instruction->flow != FLOW_NEXT)
		return leaves_on_null(site, code, instruction);
	if (instruction->is_padding || is_landing_pad)
		return true;
	if (!undoing_of(code, instruction).size)
		return is_repeatable(&parts, history);
	history->pushed |= is_push(&parts) ? 1U << parts.last : 0;
	history->named |= 1U << parts.last;
	return true;
}
