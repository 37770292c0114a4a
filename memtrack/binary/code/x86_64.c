#include <string.h>

#include "binary/code/decoders.h"

#define LEGACY(x) {X86_REG_R##x##X, X86_REG_E##x##X, X86_REG_##x##X, X86_REG_##x##L, X86_REG_##x##H}
#define POINTER(x) {X86_REG_R##x, X86_REG_E##x, X86_REG_##x, X86_REG_##x##L}
#define NUMBERED(n) {X86_REG_R##n, X86_REG_R##n##D, X86_REG_R##n##W, X86_REG_R##n##B}

// Capstone's names for each register and its parts, in DWARF order.
static const x86_reg register_parts[16][5] = {
	LEGACY(A),    LEGACY(D),    LEGACY(C),    LEGACY(B),    POINTER(SI),  POINTER(DI),
	POINTER(BP),  POINTER(SP),  NUMBERED(8),  NUMBERED(9),  NUMBERED(10), NUMBERED(11),
	NUMBERED(12), NUMBERED(13), NUMBERED(14), NUMBERED(15),
};

static const uint8_t endbr64[] = {0xf3, 0x0f, 0x1e, 0xfa};

static uint8_t register_number(unsigned int name)
{
	for (size_t number = 0; name != X86_REG_INVALID && number < 16; number++)
		for (size_t part = 0; part < 5; part++)
			if (register_parts[number][part] == name)
				return (uint8_t)number;
	return NO_REGISTER;
}

static uint32_t register_bit(unsigned int name)
{
	uint8_t number = register_number(name);

	return number == NO_REGISTER ? 0 : 1U << number;
}

static uint8_t whole_register(const cs_x86 *x86, int index)
{
	const cs_x86_op *operand = &x86->operands[index];

	if (index >= x86->op_count || operand->type != X86_OP_REG || operand->size != 8)
		return NO_REGISTER;
	return register_number(operand->reg);
}

static uint32_t written_registers(csh handle, const cs_insn *decoded)
{
	const cs_x86 *x86 = &decoded->detail->x86;
	cs_regs read, written;
	uint8_t read_count, written_count;
	uint32_t bits = 0;

	if (decoded->id == X86_INS_CMP || decoded->id == X86_INS_TEST || decoded->id == X86_INS_NOP)
		return 0;
	if (decoded->id == X86_INS_PUSH)
		return 1U << X86_RSP;
	if (cs_regs_access(handle, decoded, read, &read_count, written, &written_count))
		return UINT32_MAX;
	for (int i = 0; i < written_count; i++)
		bits |= register_bit(written[i]);

	// Capstone's access tables have gaps, and a missed write would record a wrong size.
	bool exchanges = decoded->id == X86_INS_XCHG || decoded->id == X86_INS_XADD;
	bool reads_operand = decoded->id == X86_INS_MUL || decoded->id == X86_INS_DIV;

	for (int i = 0; i < x86->op_count; i++)
		if (x86->operands[i].type == X86_OP_REG &&
		    ((i == 0 && !reads_operand) || exchanges))
			bits |= register_bit(x86->operands[i].reg);
	if (decoded->id == X86_INS_CMPXCHG)
		bits |= 1U << X86_RAX;

	return bits;
}

static void describe_flow(csh handle, const cs_insn *decoded, struct instruction *out)
{
	const cs_x86 *x86 = &decoded->detail->x86;
	bool direct = x86->op_count == 1 && x86->operands[0].type == X86_OP_IMM;

	if (decoded->id == X86_INS_RET) {
		out->flow = FLOW_RETURN;
	} else if (decoded->id == X86_INS_UD2 || decoded->id == X86_INS_HLT ||
		   decoded->id == X86_INS_INT3) {
		out->flow = FLOW_TRAP;
	} else if (decoded->id == X86_INS_CALL || decoded->id == X86_INS_SYSCALL) {
		out->flow = FLOW_CALL;
		out->emulated = direct;
	} else if (decoded->id == X86_INS_JMP) {
		out->flow = direct ? FLOW_JUMP : FLOW_INDIRECT_JUMP;
		out->emulated = direct;
	} else if (cs_insn_group(handle, decoded, X86_GRP_JUMP) ||
		   cs_insn_group(handle, decoded, X86_GRP_BRANCH_RELATIVE)) {
		out->flow = direct ? FLOW_BRANCH : FLOW_INDIRECT_JUMP;
		if ((x86->opcode[0] & 0xf0) == 0x70)
			out->condition = (int8_t)(x86->opcode[0] & 0xf);
		else if (x86->opcode[0] == 0x0f && (x86->opcode[1] & 0xf0) == 0x80)
			out->condition = (int8_t)(x86->opcode[1] & 0xf);
		out->emulated = out->condition >= 0;
	}
	if (direct && out->flow != FLOW_NEXT && out->flow != FLOW_RETURN)
		out->target = (uint64_t)x86->operands[0].imm;
}

static void describe_stack_effect(const cs_insn *decoded, struct instruction *out)
{
	const cs_x86 *x86 = &decoded->detail->x86;
	const cs_x86_op *source = &x86->operands[1];
	bool to_sp = whole_register(x86, 0) == X86_RSP;
	bool from_memory = to_sp && decoded->id == X86_INS_LEA && !source->mem.index;

	if (out->flow == FLOW_CALL || out->flow == FLOW_RETURN)
		return;
	if (decoded->id == X86_INS_PUSH) {
		out->stack_change = -8;
	} else if (decoded->id == X86_INS_POP && !to_sp) {
		out->stack_change = 8;
		out->popped = whole_register(x86, 0);
	} else if (to_sp && (decoded->id == X86_INS_ADD || decoded->id == X86_INS_SUB) &&
		   source->type == X86_OP_IMM) {
		out->stack_change = decoded->id == X86_INS_ADD ? source->imm : -source->imm;
	} else if (from_memory && source->mem.base == X86_REG_RSP) {
		out->stack_change = source->mem.disp;
	} else if (decoded->id == X86_INS_LEAVE || (to_sp && out->copy_from == X86_RBP) ||
		   (from_memory && source->mem.base == X86_REG_RBP)) {
		out->stack_effect = STACK_FROM_FP;
	} else if (out->written & (1U << X86_RSP)) {
		out->stack_effect = STACK_UNKNOWN;
	}
}

// Longer nops, and pushes of anything but a register, are stepped on some kernels.
static bool is_emulated_push_or_nop(const uint8_t *bytes, size_t size)
{
	if (size == 2 && bytes[0] == 0x41)
		return (bytes[1] & 0xf8) == 0x50;
	return size == 1 && (bytes[0] == 0x90 || (bytes[0] & 0xf8) == 0x50);
}

// Such a displacement has four bytes, and follows the ModRM byte at once.
static uint8_t rip_offset(const cs_x86 *x86)
{
	for (int i = 0; i < x86->op_count; i++)
		if (x86->operands[i].type == X86_OP_MEM && x86->operands[i].mem.base == X86_REG_RIP)
			return x86->encoding.modrm_offset + 1;
	return 0;
}

static bool starts_with(const struct code *code, uint64_t address, const void *bytes, size_t size)
{
	return code_contains(code, address, size) &&
	       !memcmp(code->bytes + (address - code->address), bytes, size);
}

bool x86_64_decode(const struct code *code, struct instruction *out)
{
	if (starts_with(code, out->address, endbr64, sizeof(endbr64))) {
		out->next = out->address + sizeof(endbr64);
		out->is_landing_pad = true;
		return true;
	}

	csh handle;
	const cs_insn *decoded = capstone_decode(code, out->address, &handle);

	if (!decoded)
		return false;

	const cs_x86 *x86 = &decoded->detail->x86;

	out->next = out->address + decoded->size;
	out->emulated = is_emulated_push_or_nop(decoded->bytes, decoded->size);
	out->is_padding = decoded->id == X86_INS_NOP;
	out->is_system_call = decoded->id == X86_INS_SYSCALL;
	out->rip_offset = rip_offset(x86);
	out->written = written_registers(handle, decoded);
	if (decoded->id == X86_INS_MOV && whole_register(x86, 0) != NO_REGISTER &&
	    whole_register(x86, 1) != NO_REGISTER) {
		out->copy_to = whole_register(x86, 0);
		out->copy_from = whole_register(x86, 1);
	}
	if (decoded->id == X86_INS_XOR && x86->operands[0].type == X86_OP_REG &&
	    x86->operands[1].type == X86_OP_REG && x86->operands[0].reg == x86->operands[1].reg &&
	    x86->operands[0].size >= 4)
		out->cleared = register_number(x86->operands[0].reg);
	if (decoded->id == X86_INS_TEST && whole_register(x86, 0) == whole_register(x86, 1))
		out->tested = whole_register(x86, 0);
	describe_flow(handle, decoded, out);
	describe_stack_effect(decoded, out);
	return true;
}

uint64_t x86_64_plt_slot(const struct code *code, uint64_t address)
{
	static const uint8_t bnd[] = {0xf2}, jump_through_slot[] = {0xff, 0x25};
	int32_t displacement;

	if (starts_with(code, address, endbr64, sizeof(endbr64)))
		address += sizeof(endbr64);
	if (starts_with(code, address, bnd, sizeof(bnd)))
		address += sizeof(bnd);
	if (!code_contains(code, address, 6) || !starts_with(code, address, jump_through_slot, 2))
		return 0;
	memcpy(&displacement, code->bytes + (address - code->address) + 2, sizeof(displacement));
	return address + 6 + (uint64_t)(int64_t)displacement;
}
