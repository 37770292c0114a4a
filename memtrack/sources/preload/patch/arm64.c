// Trampolines for arm64. They use x16 and x17, which any call may change on its way.
#include "sources/preload/patch/trampolines.h"

enum {
	SCRATCH = 16,
	OTHER_SCRATCH = 17,
	IF_NOT_EQUAL = 1,
	IF_BELOW = 3,
};

#define BTI_MASK 0xffffff3fU
#define BTI 0xd503241fU
#define PACIASP 0xd503233fU
#define PACIBSP 0xd503237fU
#define UNDO_SIGNING 0x80U // turns those two into autiasp and autibsp
#define BRANCH 0x14000000U

static uint32_t word_at(const struct code *code, uint64_t address)
{
	uint32_t word;

	memcpy(&word, code->bytes + (address - code->address), sizeof(word));
	return word;
}

static bool signs_link(uint32_t word)
{
	return word == PACIASP || word == PACIBSP;
}

bool arm64_is_landing_pad(const struct code *code, uint64_t address)
{
	return (word_at(code, address) & BTI_MASK) == BTI || signs_link(word_at(code, address));
}

bool arm64_can_move(const struct code *code, uint64_t address)
{
	uint32_t word = word_at(code, address);
	bool loads_literal = (word & 0x3b000000) == 0x18000000;
	bool calls_register = (word & 0xfee00000) == 0xd6200000;
	bool calls_kernel = (word & 0xffe0001f) == 0xd4000001;
	bool loads_exclusively = (word & 0x3fc00000) == 0x08400000;

	return !loads_literal && !calls_register && !calls_kernel && !loads_exclusively;
}

static void add(struct assembler *assembler, uint32_t word)
{
	assembler_add(assembler, &word, sizeof(word));
}

static int64_t sign_extend(uint32_t field, int bits)
{
	return (int64_t)((uint64_t)field << (64 - bits)) >> (64 - bits);
}

// In instructions, as a field of so many bits.
static uint32_t distance(struct assembler *assembler, uint64_t from, uint64_t to, int bits)
{
	int64_t words = (int64_t)(to - from) / 4;
	uint32_t field = (uint32_t)words & ((1U << bits) - 1);

	assembler->is_out_of_reach |= sign_extend(field, bits) != words;
	return field;
}

static void add_jump(struct assembler *assembler, uint64_t target)
{
	add(assembler, BRANCH | distance(assembler, assembler_here(assembler), target, 26));
}

// For the instructions that have a 19-bit distance at bit 5.
static void add_near(struct assembler *assembler, uint32_t word, uint64_t target)
{
	add(assembler, word | distance(assembler, assembler_here(assembler), target, 19) << 5);
}

static void add_load(struct assembler *assembler, uint32_t to, const uint64_t *field)
{
	add_near(assembler, 0x58000000 | to, assembler_address_of(assembler, field)); // ldr
}

static void add_constant(struct assembler *assembler, uint32_t to, uint64_t value)
{
	add(assembler, 0xd2800000 | (uint32_t)(value & 0xffff) << 5 | to); // movz
	for (uint32_t part = 1; part < 4; part++)
		if (value >> 16 * part & 0xffff)
			add(assembler, 0xf2800000 | part << 21 |
					       (uint32_t)(value >> 16 * part & 0xffff) << 5 | to);
}

// A branch reaches less far than a jump, so it leads to one.
static void move_branch(struct assembler *assembler, uint32_t word, uint64_t pc, int bits)
{
	uint32_t field = ((1U << bits) - 1) << 5;

	add(assembler, (word & ~field) | 2 << 5);
	add(assembler, BRANCH | 2);
	add_jump(assembler, pc + (uint64_t)sign_extend((word & field) >> 5, bits) * 4);
}

static void add_moved(struct assembler *assembler, uint32_t word, uint64_t pc)
{
	if ((word & 0x1f000000) == 0x10000000) { // adr, adrp
		uint64_t offset =
			(uint64_t)sign_extend((word >> 3 & 0x1ffffc) | (word >> 29 & 3), 21);

		add_constant(assembler, word & 31,
			     word >> 31 ? (pc & ~0xfffULL) + (offset << 12) : pc + offset);
	} else if ((word & 0x7c000000) == BRANCH) { // b, bl
		if (word >> 31)
			add_constant(assembler, ARM64_LINK, pc + 4);
		add_jump(assembler, pc + (uint64_t)sign_extend(word & 0x3ffffff, 26) * 4);
	} else if ((word & 0xff000000) == 0x54000000 || (word & 0x7e000000) == 0x34000000) {
		move_branch(assembler, word, pc, 19); // b.cond, cbz, cbnz
	} else if ((word & 0x7e000000) == 0x36000000) {
		move_branch(assembler, word, pc, 14); // tbz, tbnz
	} else {
		add(assembler, word);
	}
}

static void read_thread_pointer(struct assembler *assembler, uint32_t to)
{
	add(assembler, 0xd53bd040 | to); // mrs to, tpidr_el0
}

// Leaves address_hash() of the register in x16.
static void add_hash(struct assembler *assembler, uint32_t from, uint32_t bits)
{
	add_constant(assembler, SCRATCH, ADDRESS_MIXER);
	add(assembler, 0x1b007c00 | from << 16 | SCRATCH << 5 | SCRATCH); // mul w16, w16, from
	add(assembler, 0x53007c00 | (32 - bits) << 16 | SCRATCH << 5 | SCRATCH); // lsr
}

static void find_thread_slot(struct assembler *assembler)
{
	read_thread_pointer(assembler, OTHER_SCRATCH);
	add_hash(assembler, OTHER_SCRATCH, assembler->place->layout.thread_table_bits);
	add_load(assembler, OTHER_SCRATCH, &assembler->block->thread_table);
	add(assembler, 0x8b100230 | THREAD_SLOT_SHIFT << 10); // add x16, x17, x16, lsl
}

static void count_down(struct assembler *assembler, uint32_t size, uint64_t entering)
{
	const struct library_layout *layout = &assembler->place->layout;
	uint32_t offset = layout->thread_table ? THREAD_COUNTDOWN_OFFSET / 8 << 10 : 0;

	if (layout->thread_table) {
		find_thread_slot(assembler);
		add(assembler, 0xf9400211); // ldr x17, [x16]
		read_thread_pointer(assembler, SCRATCH);
		add(assembler, 0xeb11021f); // cmp x16, x17
		add_near(assembler, 0x54000000 | IF_NOT_EQUAL, entering);
		find_thread_slot(assembler);
	} else {
		read_thread_pointer(assembler, SCRATCH);
		add_constant(assembler, OTHER_SCRATCH, (uint64_t)(int64_t)layout->countdown_offset);
		add(assembler, 0x8b110210); // add x16, x16, x17
	}
	add(assembler, 0xf9400211 | offset);     // ldr x17, [x16, offset]
	add(assembler, 0xf100041f | size << 5);  // cmp size, #1; so that 0 counts as 1
	add(assembler, 0xfa000231 | size << 16); // sbcs x17, x17, size
	add_near(assembler, 0x54000000 | IF_BELOW, entering);
	add(assembler, 0xf9000211 | offset); // str x17, [x16, offset]
}

static void test_filter(struct assembler *assembler, uint32_t block, uint64_t entering)
{
	add_hash(assembler, block, FILTER_BITS);
	add_load(assembler, OTHER_SCRATCH, &assembler->block->filter);
	add(assembler, 0x38706a30);                          // ldrb w16, [x17, x16]
	add_near(assembler, 0x35000000 | SCRATCH, entering); // cbnz w16
}

void arm64_write_trampoline(struct assembler *assembler, const struct patch_site *site,
			    struct hook *hook)
{
	uint32_t first = word_at(&assembler->code, site->address);
	uint64_t entering = assembler_here(assembler);

	add_near(assembler, 0x10000000 | OTHER_SCRATCH,
		 assembler_address_of(assembler, hook)); // adr
	add_load(assembler, SCRATCH, &assembler->block->enter);
	add(assembler, 0xd61f0200); // br x16

	uint32_t patch =
		BRANCH | distance(assembler, hook->patched_address, assembler_here(assembler), 26);

	memcpy(hook->patch, &patch, sizeof(patch));
	// The landing pad has run already, and runs again with the original.
	if (signs_link(first))
		add(assembler, first | UNDO_SIGNING);
	if (!site->has_shortcut)
		add_jump(assembler, entering);
	else if (hook->shape_kind == SHAPE_FREE)
		test_filter(assembler, hook->arguments[ROLE_PTR], entering);
	else
		count_down(assembler, hook->arguments[ROLE_SIZE], entering);
	hook->original = assembler_here(assembler);
	for (uint8_t at = 0; at <= site->patch_offset; at += 4) {
		hook->moved_to[at] = (uint8_t)(assembler_here(assembler) - hook->original);
		add_moved(assembler, word_at(&assembler->code, site->address + at),
			  hook->entry + at);
	}
	hook->moved_to[site->patch_offset + 4] =
		(uint8_t)(assembler_here(assembler) - hook->original);
	add_jump(assembler, hook->patched_address + 4);
}
