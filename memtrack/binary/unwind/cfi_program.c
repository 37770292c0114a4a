// Runs an entry's instructions up to an address, for the registers that a walk tracks.
#include <dwarf.h>

#include "binary/unwind/cfi.h"

#ifdef __aarch64__
enum {
	DWARF_SP = 31,
	DWARF_FP = 29,
	DWARF_SPARE = 30
};
#else
enum {
	DWARF_SP = 7,
	DWARF_FP = 6,
	DWARF_SPARE = 3
};
#endif

enum {
	SAVED_UNDEFINED = SAVED_AT_FP + 1,
	SAVED_UNTRACKED
};
enum {
	SLOT_RETURN,
	SLOT_FP,
	SLOT_SPARE,
	SLOT_COUNT
};
enum {
	MAX_REMEMBERED = 8,
	UNTRACKED_REGISTER = 0xffff
};

struct row {
	uint64_t cfa_register, cfa_offset, cfa_addend;
	bool indirect;
	struct saved {
		uint8_t where;
		int32_t offset;
	} saved[SLOT_COUNT];
};

struct machine {
	const struct cfi_entry *entry;
	uint64_t location, target;
	struct row row, initial, remembered[MAX_REMEMBERED];
	unsigned int remembered_count;
};

static int slot_of(const struct machine *machine, uint64_t reg)
{
	if (reg == machine->entry->return_register)
		return SLOT_RETURN;
	return reg == DWARF_FP ? SLOT_FP : reg == DWARF_SPARE ? SLOT_SPARE : -1;
}

static void set_saved(struct machine *machine, uint64_t reg, uint8_t where, uint64_t offset)
{
	int slot = slot_of(machine, reg);

	if (slot >= 0)
		machine->row.saved[slot] = (struct saved){where, (int32_t)offset};
}

static void restore_saved(struct machine *machine, uint64_t reg)
{
	int slot = slot_of(machine, reg);

	if (slot >= 0)
		machine->row.saved[slot] = machine->initial.saved[slot];
}

static struct cfi_cursor take_expression(struct cfi_cursor *program)
{
	uint64_t size = cfi_uleb(program);
	struct cfi_cursor expression = *program;

	cfi_skip(program, size);
	expression.end = program->at;
	return expression;
}

// Knows the forms that toolchains write: a register and offset, optionally dereferenced (a
// realigned stack) and added to (hand-written assembly), and the linker's rule for PLT stubs.
static void define_cfa_by_expression(struct machine *machine, struct cfi_cursor expression)
{
	struct row *row = &machine->row;
	uint8_t operation = cfi_byte(&expression);

	row->cfa_register = (uint64_t)operation - DW_OP_breg0;
	row->cfa_offset = cfi_sleb(&expression);
	row->cfa_addend = 0;
	row->indirect = false;
	while (expression.at < expression.end) {
		operation = cfi_byte(&expression);
		if (operation == DW_OP_deref && !row->indirect) {
			row->indirect = true;
		} else if (operation == DW_OP_plus_uconst && row->indirect) {
			row->cfa_addend += cfi_uleb(&expression);
		} else if (operation == DW_OP_breg16 && expression.end - expression.at == 8) {
			uint8_t pushed_from =
				expression.span->bytes[expression.at + 3] - DW_OP_lit0;

			row->cfa_offset += (machine->target & 15) >= pushed_from ? 8 : 0;
			return;
		} else {
			row->cfa_register = UNTRACKED_REGISTER;
			return;
		}
	}
}

static void save_by_expression(struct machine *machine, uint64_t reg, struct cfi_cursor expression)
{
	bool from_fp = cfi_byte(&expression) == DW_OP_breg0 + DWARF_FP;
	uint64_t offset = cfi_sleb(&expression);

	from_fp &= expression.at == expression.end;
	set_saved(machine, reg, from_fp ? SAVED_AT_FP : SAVED_UNTRACKED, offset);
}

static bool run_register_instruction(struct machine *machine, uint8_t opcode,
				     struct cfi_cursor *program)
{
	uint64_t factor = machine->entry->data_alignment, reg = cfi_uleb(program);

	switch (opcode) {
	case DW_CFA_offset_extended:
	case DW_CFA_offset_extended_sf:
		set_saved(machine, reg, SAVED_AT_CFA,
			  cfi_leb(program, opcode == DW_CFA_offset_extended_sf) * factor);
		return true;
	case DW_CFA_restore_extended:
		restore_saved(machine, reg);
		return true;
	case DW_CFA_undefined:
		set_saved(machine, reg, SAVED_UNDEFINED, 0);
		return true;
	case DW_CFA_same_value:
		set_saved(machine, reg, SAVED_NOWHERE, 0);
		return true;
	case DW_CFA_expression:
		save_by_expression(machine, reg, take_expression(program));
		return true;
	case DW_CFA_val_expression:
		take_expression(program);
		set_saved(machine, reg, SAVED_UNTRACKED, 0);
		return true;
	case DW_CFA_register:
	case DW_CFA_val_offset:
	case DW_CFA_val_offset_sf:
		cfi_uleb(program);
		set_saved(machine, reg, SAVED_UNTRACKED, 0);
		return true;
	default:
		return false;
	}
}

static bool run_extended_instruction(struct machine *machine, uint8_t opcode,
				     struct cfi_cursor *program)
{
	struct row *row = &machine->row;
	uint64_t factor = machine->entry->data_alignment;

	switch (opcode) {
	case DW_CFA_nop:
	case DW_CFA_GNU_window_save: // arm64: signs the return address, which is always stripped
		return true;
	case DW_CFA_GNU_args_size:
		cfi_uleb(program);
		return true;
	case DW_CFA_advance_loc1:
	case DW_CFA_advance_loc2:
	case DW_CFA_advance_loc4:
		machine->location += cfi_unsigned(program, 1U << (opcode - DW_CFA_advance_loc1)) *
				     machine->entry->code_alignment;
		return true;
	case DW_CFA_remember_state:
		if (machine->remembered_count == MAX_REMEMBERED)
			return false;
		machine->remembered[machine->remembered_count++] = *row;
		return true;
	case DW_CFA_restore_state:
		if (!machine->remembered_count)
			return false;
		*row = machine->remembered[--machine->remembered_count];
		return true;
	case DW_CFA_def_cfa:
	case DW_CFA_def_cfa_sf:
	case DW_CFA_def_cfa_register:
		row->cfa_register = cfi_uleb(program);
		row->indirect = false;
		if (opcode != DW_CFA_def_cfa_register)
			row->cfa_offset = opcode == DW_CFA_def_cfa ? cfi_uleb(program)
								   : cfi_sleb(program) * factor;
		return true;
	case DW_CFA_def_cfa_offset:
		row->cfa_offset = cfi_uleb(program);
		return true;
	case DW_CFA_def_cfa_offset_sf:
		row->cfa_offset = cfi_sleb(program) * factor;
		return true;
	case DW_CFA_def_cfa_expression:
		define_cfa_by_expression(machine, take_expression(program));
		return true;
	default:
		return run_register_instruction(machine, opcode, program);
	}
}

static bool run(struct machine *machine, struct cfi_cursor program)
{
	while (program.at < program.end && machine->location <= machine->target) {
		uint8_t opcode = cfi_byte(&program), operand = opcode & 0x3f;

		if ((opcode & 0xc0) == DW_CFA_advance_loc)
			machine->location += operand * machine->entry->code_alignment;
		else if ((opcode & 0xc0) == DW_CFA_offset)
			set_saved(machine, operand, SAVED_AT_CFA,
				  cfi_uleb(&program) * machine->entry->data_alignment);
		else if ((opcode & 0xc0) == DW_CFA_restore)
			restore_saved(machine, operand);
		else if (!run_extended_instruction(machine, opcode, &program))
			return false;
	}
	return !program.failed;
}

static uint8_t tracked_or_unchanged(uint8_t where)
{
	return where <= SAVED_AT_FP ? where : SAVED_NOWHERE;
}

struct unwind_rule cfi_rule(const struct cfi_entry *entry, uint64_t address)
{
	struct machine machine = {
		.entry = entry,
		.location = entry->start,
		.target = address,
		.row.cfa_register = UNTRACKED_REGISTER,
	};
	const struct row *row = &machine.row;
	struct unwind_rule none = {.kind = RULE_NONE};

	if (!run(&machine, entry->common_program))
		return none;
	machine.initial = machine.row;
	if (!run(&machine, entry->program))
		return none;
	if (row->saved[SLOT_RETURN].where == SAVED_UNDEFINED)
		return (struct unwind_rule){.kind = RULE_OUTERMOST};
	if (row->saved[SLOT_RETURN].where == SAVED_UNTRACKED || row->cfa_addend > INT8_MAX ||
	    (row->cfa_register != DWARF_SP && row->cfa_register != DWARF_FP &&
	     row->cfa_register != DWARF_SPARE))
		return none;
	return (struct unwind_rule){
		.kind = RULE_FRAME,
		.base = row->cfa_register == DWARF_SP   ? BASE_SP
			: row->cfa_register == DWARF_FP ? BASE_FP
							: BASE_SPARE,
		.indirect = row->indirect,
		.cfa_offset = (int32_t)row->cfa_offset,
		.cfa_addend = (int8_t)row->cfa_addend,
		.return_saved = row->saved[SLOT_RETURN].where,
		.return_offset = row->saved[SLOT_RETURN].offset,
		.fp_saved = tracked_or_unchanged(row->saved[SLOT_FP].where),
		.fp_offset = row->saved[SLOT_FP].offset,
		.spare_saved = tracked_or_unchanged(row->saved[SLOT_SPARE].where),
		.spare_offset = row->saved[SLOT_SPARE].offset,
	};
}
