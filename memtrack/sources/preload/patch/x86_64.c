// Trampolines for x86-64. They change no register, as a caller may count on any; see entry.h.
#include "sources/preload/patch/trampolines.h"
#include "sources/preload/patch/undoing.h"

#define ADD(assembler, ...)                                                                        \
	assembler_add(assembler, (const uint8_t[]){__VA_ARGS__},                                   \
		      sizeof((const uint8_t[]){__VA_ARGS__}))

enum {
	IF_BELOW = 2,
	IF_NOT_EQUAL = 5,
	SUBTRACT_WITH_BORROW = 0x19,
	ADD_WITH_CARRY = 0x11,
};

// How instructions number rdi, rsi, rdx and rcx.
static const uint8_t argument_codes[SHORTCUT_ARGUMENTS] = {7, 6, 2, 1};

static const uint8_t *bytes_of(const struct code *code, const struct instruction *instruction)
{
	return code->bytes + (instruction->address - code->address);
}

static bool calls_through_slot(const struct code *code, const struct instruction *instruction)
{
	return instruction->rip_offset == 2 && bytes_of(code, instruction)[1] == 0x15;
}

// A thread may be waiting in a system call, or return from a call, while the patch is written. A
// direct call is long enough that it returns to just after the patch.
bool x86_64_can_move(const struct code *code, const struct instruction *instruction)
{
	if (instruction->flow == FLOW_CALL)
		return !instruction->is_system_call &&
		       (instruction->target || calls_through_slot(code, instruction));
	if (instruction->flow == FLOW_BRANCH)
		return instruction->condition >= 0;
	return true;
}

static void add_word(struct assembler *assembler, uint32_t word)
{
	assembler_add(assembler, &word, sizeof(word));
}

static int32_t distance(struct assembler *assembler, uint64_t from, uint64_t to)
{
	assembler->is_out_of_reach |= (int64_t)(to - from) != (int32_t)(to - from);
	return (int32_t)(to - from);
}

// As the last part of an instruction.
static void add_relative(struct assembler *assembler, uint64_t target)
{
	add_word(assembler, (uint32_t)distance(assembler, assembler_here(assembler) + 4, target));
}

static void add_jump(struct assembler *assembler, uint64_t target)
{
	ADD(assembler, 0xe9);
	add_relative(assembler, target);
}

static void add_branch(struct assembler *assembler, int condition, uint64_t target)
{
	ADD(assembler, 0x0f, (uint8_t)(0x80 | condition));
	add_relative(assembler, target);
}

static uint64_t add_constant(struct assembler *assembler, uint64_t value)
{
	assembler_add(assembler, &value, sizeof(value));
	return assembler_here(assembler) - sizeof(value);
}

// Returns the offset from the trampoline's start at which the word is on the stack.
static uint16_t add_push(struct assembler *assembler, const struct hook *hook, uint64_t constant)
{
	ADD(assembler, 0xff, 0x35); // push constant(%rip)
	add_relative(assembler, constant);
	return (uint16_t)(assembler_here(assembler) - hook->trampoline);
}

static void add_copy(struct assembler *assembler, const struct instruction *instruction)
{
	size_t size = instruction->next - instruction->address;
	uint8_t copy[16];
	int32_t displacement;

	memcpy(copy, bytes_of(&assembler->code, instruction), size);
	if (instruction->flow == FLOW_CALL)
		copy[1] = 0x25; // jmp *slot(%rip)
	if (instruction->rip_offset) {
		memcpy(&displacement, copy + instruction->rip_offset, sizeof(displacement));
		displacement = distance(assembler, assembler_here(assembler) + size,
					instruction->next + assembler->place->bias +
						(uint64_t)(int64_t)displacement);
		memcpy(copy + instruction->rip_offset, &displacement, sizeof(displacement));
	}
	assembler_add(assembler, copy, size);
}

// A moved call still returns into the function itself, where unwinders know their way.
static void add_moved(struct assembler *assembler, const struct patch_site *site, struct hook *hook,
		      uint64_t return_constant)
{
	const uint64_t bias = assembler->place->bias;
	const struct instruction *last = &site->moved[site->moved_count - 1];

	hook->original = assembler_here(assembler);
	for (const struct instruction *moved = site->moved; moved <= last; moved++) {
		hook->moved_to[moved->address - site->address] =
			(uint8_t)(assembler_here(assembler) - hook->original);
		if (moved->flow == FLOW_CALL)
			hook->pushed_at[1] = add_push(assembler, hook, return_constant);
		if (moved->flow == FLOW_BRANCH)
			add_branch(assembler, moved->condition, moved->target + bias);
		else if (moved->target)
			add_jump(assembler, moved->target + bias);
		else
			add_copy(assembler, moved);
	}
	hook->moved_to[last->next - site->address] =
		(uint8_t)(assembler_here(assembler) - hook->original);
	add_jump(assembler, last->next + bias);
}

// The space below the stack pointer is free at a function's entry, and safe from signals.
static void save_r11(struct assembler *assembler)
{
	ADD(assembler, 0x4c, 0x89, 0x5c, 0x24, 0xf8); // mov %r11, -8(%rsp)
}

static void restore_r11(struct assembler *assembler)
{
	ADD(assembler, 0x4c, 0x8b, 0x5c, 0x24, 0xf8); // mov -8(%rsp), %r11
}

static void add_base_to_r11(struct assembler *assembler, const uint64_t *base)
{
	ADD(assembler, 0x4c, 0x03, 0x1d); // add base(%rip), %r11
	add_relative(assembler, assembler_address_of(assembler, base));
}

// The comparison sets the carry for a size of 0, which counts as 1.
static void change_countdown(struct assembler *assembler, uint8_t operation, uint8_t size)
{
	const struct library_layout *layout = &assembler->place->layout;

	ADD(assembler, 0x48, 0x83, 0xf8 | size, 1); // cmp $1, size
	if (layout->thread_table) {
		ADD(assembler, 0x49, operation, (uint8_t)(0x43 | size << 3),
		    THREAD_COUNTDOWN_OFFSET);
	} else {
		ADD(assembler, 0x64, 0x48, operation, (uint8_t)(0x04 | size << 3), 0x25); // %fs:
		add_word(assembler, (uint32_t)layout->countdown_offset);
	}
}

// Leaves the thread's likely slot in r11, and compares its pointer with the thread's.
static void find_thread_slot(struct assembler *assembler)
{
	save_r11(assembler);
	ADD(assembler, 0x64, 0x44, 0x69, 0x1c, 0x25, 0, 0, 0, 0); // imul $MIXER, %fs:0, %r11d
	add_word(assembler, ADDRESS_MIXER);
	ADD(assembler, 0x41, 0xc1, 0xeb,
	    (uint8_t)(32 - assembler->place->layout.thread_table_bits)); // shr
	ADD(assembler, 0x41, 0xc1, 0xe3, THREAD_SLOT_SHIFT);             // shl
	add_base_to_r11(assembler, &assembler->block->thread_table);
	ADD(assembler, 0x48, 0x89, 0x44, 0x24, 0xf0);             // mov %rax, -16(%rsp)
	ADD(assembler, 0x49, 0x8b, 0x03);                         // mov (%r11), %rax
	ADD(assembler, 0x64, 0x48, 0x3b, 0x04, 0x25, 0, 0, 0, 0); // cmp %fs:0, %rax
	ADD(assembler, 0x48, 0x8b, 0x44, 0x24, 0xf0);             // mov -16(%rsp), %rax
}

static void test_filter(struct assembler *assembler, uint8_t block)
{
	save_r11(assembler);
	ADD(assembler, 0x44, 0x69, 0xd8 | block); // imul $MIXER, block, %r11d
	add_word(assembler, ADDRESS_MIXER);
	ADD(assembler, 0x41, 0xc1, 0xeb, 32 - FILTER_BITS); // shr
	add_base_to_r11(assembler, &assembler->block->filter);
	ADD(assembler, 0x41, 0x80, 0x3b, 0); // cmpb $0, (%r11)
	restore_r11(assembler);
}

// The direction flag is clear at every function's entry. A function that is too short for a jump
// sets it and runs on into the next one, whose trampoline tells the two apart by it.
static void test_for_short_neighbour(struct assembler *assembler)
{
	ADD(assembler, 0x9c);                         // pushf
	ADD(assembler, 0xf6, 0x44, 0x24, 0x01, 0x04); // testb $4, 1(%rsp)
	ADD(assembler, 0x48, 0x8d, 0x64, 0x24, 0x08); // lea 8(%rsp), %rsp
	ADD(assembler, 0xfc);                         // cld
	add_branch(assembler, IF_NOT_EQUAL, TAKE(assembler->previous_target, 0));
}

// Undoes the instructions before the patched one, and goes on to `target`. Returns its own start.
static uint64_t add_undoing(struct assembler *assembler, const struct patch_site *site,
			    struct hook *hook, uint64_t target)
{
	hook->undoing = assembler_here(assembler);
	for (size_t i = site->moved_count - 1; i--;) {
		struct undoing undoing = undoing_of(&assembler->code, &site->moved[i]);

		if (!undoing.size)
			continue;
		hook->undone_to[site->moved[i].next - site->address] =
			(uint8_t)(assembler_here(assembler) - hook->undoing + 1);
		assembler_add(assembler, undoing.bytes, undoing.size);
	}
	hook->undone_to[0] = (uint8_t)(assembler_here(assembler) - hook->undoing + 1);
	add_jump(assembler, target);
	return hook->undoing;
}

static void write_jump(struct assembler *assembler, uint8_t *bytes, uint64_t address,
		       uint64_t target)
{
	int32_t displacement = distance(assembler, address + X86_JUMP_SIZE, target);

	bytes[0] = 0xe9;
	memcpy(bytes + 1, &displacement, sizeof(displacement));
}

static void write_patch(struct assembler *assembler, const struct patch_site *site,
			struct hook *hook, uint64_t target)
{
	if (site->patch_offset)
		target = add_undoing(assembler, site, hook, target);
	if (site->is_short) {
		memset(hook->patch, 0xfd, site->patch_size); // std
		assembler->previous_target = target;
	} else if (site->relay) {
		write_jump(assembler, hook->relay, hook->relay_address, target);
		hook->patch[0] = 0xeb;
		hook->patch[1] =
			(uint8_t)(hook->relay_address - hook->patched_address - site->patch_size);
	} else {
		write_jump(assembler, hook->patch, hook->patched_address, target);
	}
}

// The ways into the library come first, so that every jump to them leads back to a known address.
void x86_64_write_trampoline(struct assembler *assembler, const struct patch_site *site,
			     struct hook *hook)
{
	bool frees = hook->shape_kind == SHAPE_FREE, counts = site->has_shortcut && !frees;
	bool uses_table = counts && assembler->place->layout.thread_table;
	uint8_t argument = site->has_shortcut
				   ? argument_codes[hook->arguments[frees ? ROLE_PTR : ROLE_SIZE]]
				   : 0;
	uint64_t hook_constant = add_constant(assembler, assembler_address_of(assembler, hook));
	uint64_t return_constant = add_constant(assembler, site->moved[site->moved_count - 1].next +
								   assembler->place->bias);
	uint64_t undoing = assembler_here(assembler);

	if (counts)
		change_countdown(assembler, ADD_WITH_CARRY, argument);

	uint64_t entering = assembler_here(assembler);

	if (uses_table)
		restore_r11(assembler);
	hook->pushed_at[0] = add_push(assembler, hook, hook_constant);
	ADD(assembler, 0xff, 0x25); // jmp *enter(%rip)
	add_relative(assembler, assembler_address_of(assembler, &assembler->block->enter));
	// The shortcut is the hottest code of all, so it starts where the processor fetches well.
	while (site->has_shortcut && assembler_here(assembler) % 32)
		ADD(assembler, 0xcc);

	bool always_enters = !site->has_shortcut && site->kind != HOOK_NONE;
	uint64_t target =
		always_enters && !assembler->previous_target ? entering : assembler_here(assembler);

	if (assembler->previous_target)
		test_for_short_neighbour(assembler);
	if (always_enters && target != entering)
		add_jump(assembler, entering);
	if (site->has_shortcut && frees)
		test_filter(assembler, argument);
	if (uses_table)
		find_thread_slot(assembler);
	if ((site->has_shortcut && frees) || uses_table)
		add_branch(assembler, IF_NOT_EQUAL, entering);
	if (counts) {
		change_countdown(assembler, SUBTRACT_WITH_BORROW, argument);
		add_branch(assembler, IF_BELOW, undoing);
	}
	if (uses_table)
		restore_r11(assembler);
	add_moved(assembler, site, hook, return_constant);
	write_patch(assembler, site, hook, target);
}
