// Branches and hints are read from their bits, since capstone 4 predates pointer authentication
// and BTI. Instructions have one width, so one that is unknown need not end a scan.
#include <string.h>

#include "binary/code/decoders.h"

static bool read_word(const struct code *code, uint64_t address, uint32_t *word)
{
	if (!code_contains(code, address, sizeof(*word)))
		return false;
	memcpy(word, code->bytes + (address - code->address), sizeof(*word));
	return true;
}

static uint64_t signed_field(uint32_t word, int lowest, int width)
{
	uint64_t field = (word >> lowest) & ((1U << width) - 1), sign = 1ULL << (width - 1);

	return (field ^ sign) - sign;
}

static uint32_t register_bit(unsigned int name)
{
	if (name >= ARM64_REG_X0 && name <= ARM64_REG_X28)
		return 1U << (name - ARM64_REG_X0);
	if (name >= ARM64_REG_W0 && name <= ARM64_REG_W30)
		return 1U << (name - ARM64_REG_W0);
	if (name == ARM64_REG_X29)
		return 1U << 29;
	if (name == ARM64_REG_X30)
		return 1U << ARM64_LINK;
	return name == ARM64_REG_SP || name == ARM64_REG_WSP ? 1U << ARM64_STACK : 0;
}

static bool describe_branch(uint32_t word, struct instruction *out)
{
	out->emulated = true;
	if ((word & 0x7c000000) == 0x14000000) { // b, bl
		out->flow = word >> 31 ? FLOW_CALL : FLOW_JUMP;
		out->target = out->address + signed_field(word, 0, 26) * 4;
	} else if ((word & 0xff000010) == 0x54000000 || (word & 0x7e000000) == 0x34000000) {
		out->flow = FLOW_BRANCH; // b.cond, cbz, cbnz
		out->target = out->address + signed_field(word, 5, 19) * 4;
	} else if ((word & 0x7e000000) == 0x36000000) { // tbz, tbnz
		out->flow = FLOW_BRANCH;
		out->target = out->address + signed_field(word, 5, 14) * 4;
	} else if ((word & 0xfffffc1f) == 0xd65f0000) { // ret
		out->flow = FLOW_RETURN;
	} else if ((word & 0xfffffc1f) == 0xd63f0000) { // blr
		out->flow = FLOW_CALL;
	} else if ((word & 0xfe000000) == 0xd6000000) { // br, and the authenticating forms
		out->flow = word & (1U << 21) ? FLOW_CALL : FLOW_INDIRECT_JUMP;
		out->emulated = (word & 0xfffffc1f) == 0xd61f0000;
	} else {
		out->emulated = false;
		return false;
	}
	return true;
}

static void describe_registers(const struct code *code, struct instruction *out)
{
	csh handle;
	const cs_insn *decoded = capstone_decode(code, out->address, &handle);

	if (!decoded) {
		out->written = UINT32_MAX;
		out->uses_link = true;
		return;
	}

	const cs_arm64 *arm64 = &decoded->detail->arm64;
	bool compares = decoded->id == ARM64_INS_CMP || decoded->id == ARM64_INS_CMN ||
			decoded->id == ARM64_INS_TST || decoded->id == ARM64_INS_CCMP;
	bool stores = decoded->id == ARM64_INS_STR || decoded->id == ARM64_INS_STP;
	// Capstone's access tables are unreliable here, so take the destinations by position.
	int destinations = compares || stores ? 0 : !strncmp(decoded->mnemonic, "ld", 2) ? 2 : 1;

	for (int i = 0; i < arm64->op_count; i++) {
		const cs_arm64_op *operand = &arm64->operands[i];

		if (operand->type == ARM64_OP_REG) {
			out->uses_link |= register_bit(operand->reg) == 1U << ARM64_LINK;
			if (i < destinations)
				out->written |= register_bit(operand->reg);
		} else if (operand->type == ARM64_OP_MEM && arm64->writeback) {
			out->written |= register_bit(operand->mem.base);
		}
	}
}

bool arm64_decode(const struct code *code, struct instruction *out)
{
	uint32_t word;

	if (!read_word(code, out->address, &word))
		return false;
	out->next = out->address + 4;
	if (describe_branch(word, out))
		return true;
	if ((word & 0xfffff01f) == 0xd503201f) { // hints: all but nop and bti may sign the link
		out->uses_link = word != 0xd503201f && (word & 0xffffff3f) != 0xd503241f;
	} else if ((word & 0xffe0001f) == 0xd4000001) { // svc
		out->is_system_call = true;
		out->flow = FLOW_CALL;
	} else if ((word & 0xffe0001f) == 0xd4200000 || !(word >> 16)) { // brk, udf
		out->flow = FLOW_TRAP;
	} else {
		describe_registers(code, out);
		// adr, adrp, and ldr from a literal
		out->emulated =
			(word & 0x1f000000) == 0x10000000 || (word & 0xbf000000) == 0x18000000;
		if ((word & 0xffe0ffe0) == 0xaa0003e0 && (word & 31) != 31 &&
		    ((word >> 16) & 31) != 31) { // mov
			out->copy_to = word & 31;
			out->copy_from = (word >> 16) & 31;
		}
	}
	if (out->written & (1U << ARM64_STACK))
		out->stack_effect = STACK_UNKNOWN;
	return true;
}

uint64_t arm64_plt_slot(const struct code *code, uint64_t address)
{
	const uint32_t bti_c = 0xd503245f;
	uint32_t adrp, ldr;

	if (read_word(code, address, &adrp) && adrp == bti_c)
		address += 4;
	// adrp x16, page; ldr x17, [x16, #offset]
	if (!read_word(code, address, &adrp) || (adrp & 0x9f00001f) != 0x90000010 ||
	    !read_word(code, address + 4, &ldr) || (ldr & 0xffc003ff) != 0xf9400211)
		return 0;

	uint64_t pages = signed_field(adrp, 5, 19) * 4 + ((adrp >> 29) & 3);

	return (address & ~0xfffULL) + pages * 4096 + (uint64_t)((ldr >> 10) & 0xfff) * 8;
}
