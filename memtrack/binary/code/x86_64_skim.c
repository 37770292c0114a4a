// Reads the commonest x86-64 instructions without capstone, which takes fifty times as long.
// Following a large program's code to its returns would otherwise take most of a recording.
#include <string.h>

#include "binary/code/instruction.h"

enum {
	LONGEST_INSTRUCTION = 15,
	MAX_PREFIXES = 2,
	REX_B = 1,
	REX_R = 4,
	REX_W = 8,
	ENCODED_RSP = 4,
};

// What follows an opcode. An opcode without any of these is left to capstone.
enum form {
	KNOWN = 1,
	MODRM = 2,
	GROUP = 4, // ModRM's register field is part of the opcode
	BYTE = 8,
	WORD = 16, // four bytes, or two after the prefix 0x66
};

#define ARITHMETIC(first)                                                                          \
	[(first)...(first) + 3] = MODRM, [(first) + 4] = BYTE, [(first) + 5] = WORD

static const uint8_t one_byte_forms[256] = {
	ARITHMETIC(0x00),
	ARITHMETIC(0x08),
	ARITHMETIC(0x10),
	ARITHMETIC(0x18),
	ARITHMETIC(0x20),
	ARITHMETIC(0x28),
	ARITHMETIC(0x30),
	ARITHMETIC(0x38),
	[0x63] = MODRM,
	[0x69] = MODRM | WORD,
	[0x6b] = MODRM | BYTE,
	[0x80] = MODRM | GROUP | BYTE,
	[0x81] = MODRM | GROUP | WORD,
	[0x83] = MODRM | GROUP | BYTE,
	[0x84 ... 0x8b] = MODRM,
	[0x8d] = MODRM,
	[0x90] = KNOWN,
	[0x98 ... 0x99] = KNOWN,
	[0xa8] = BYTE,
	[0xa9] = WORD,
	[0xb0 ... 0xb3] = BYTE, // the gaps are moves to the stack pointer
	[0xb5 ... 0xb7] = BYTE,
	[0xb8 ... 0xbb] = WORD,
	[0xbd ... 0xbf] = WORD,
	[0xc0 ... 0xc1] = MODRM | GROUP | BYTE,
	[0xc6] = MODRM | GROUP | BYTE,
	[0xc7] = MODRM | GROUP | WORD,
	[0xd0 ... 0xd3] = MODRM | GROUP,
	[0xf6 ... 0xf7] = MODRM | GROUP,
	[0xfe ... 0xff] = MODRM | GROUP,
};

// After 0x0f: conditional moves, bit tests, widening moves, and SSE.
static const uint8_t two_byte_forms[256] = {
	[0x10 ... 0x17] = MODRM, [0x1f] = MODRM | GROUP,  [0x28 ... 0x2f] = MODRM,
	[0x40 ... 0x6f] = MODRM, [0x70] = MODRM | BYTE,   [0x74 ... 0x76] = MODRM,
	[0x7e ... 0x7f] = MODRM, [0x90 ... 0x9f] = MODRM, [0xa3] = MODRM,
	[0xaf ... 0xb1] = MODRM, [0xb6 ... 0xb7] = MODRM, [0xba] = MODRM | GROUP | BYTE,
	[0xbc ... 0xc1] = MODRM, [0xc2] = MODRM | BYTE,   [0xc6] = MODRM | BYTE,
	[0xd1 ... 0xfe] = MODRM,
};

static bool is_prefix(uint8_t byte)
{
	return byte == 0x66 || byte == 0xf2 || byte == 0xf3 || byte == 0xf0 || byte == 0x2e ||
	       byte == 0x64;
}

// With the SIB byte and the displacement that it calls for.
static size_t modrm_length(const uint8_t *bytes)
{
	unsigned int mode = bytes[0] >> 6, base = bytes[0] & 7;
	bool has_sib = mode != 3 && base == ENCODED_RSP;

	if (has_sib)
		base = bytes[1] & 7;
	return 1 + has_sib + (mode == 1 ? 1 : mode == 2 || (mode == 0 && base == 5) ? 4 : 0);
}

static bool may_name_rsp(uint8_t modrm, uint8_t rex, unsigned int form)
{
	return (!(form & GROUP) && (modrm >> 3 & 7) == ENCODED_RSP && !(rex & REX_R)) ||
	       (modrm >> 6 == 3 && (modrm & 7) == ENCODED_RSP && !(rex & REX_B));
}

// The opcodes whose members differ in their operands or their flow.
static unsigned int form_in_group(uint8_t opcode, unsigned int member, struct instruction *out)
{
	if ((opcode == 0xf6 || opcode == 0xf7) && member < 2)
		return MODRM | GROUP | (opcode == 0xf6 ? BYTE : WORD);
	if (opcode == 0xff && member == 2)
		out->flow = FLOW_CALL;
	else if ((opcode >= 0xfe && member > 1) || ((opcode == 0xc6 || opcode == 0xc7) && member))
		return 0;
	return one_byte_forms[opcode];
}

// Each of these returns the instruction's length, or 0 if it is of another kind.
static size_t skim_plain(const uint8_t *bytes, struct instruction *out)
{
	const uint8_t *at = bytes;
	size_t word = 4;

	for (; at < bytes + MAX_PREFIXES && is_prefix(*at); at++)
		word = *at == 0x66 ? 2 : word;

	uint8_t rex = (*at & 0xf0) == 0x40 ? *at++ : 0, opcode = *at++;
	unsigned int form =
		opcode == 0x0f ? two_byte_forms[*at++] : form_in_group(opcode, *at >> 3 & 7, out);

	if (!form || ((form & MODRM) && may_name_rsp(*at, rex, form)))
		return 0;
	if (rex & REX_W)
		word = (opcode & 0xf8) == 0xb8 ? 8 : 4;
	if (form & MODRM)
		at += modrm_length(at);
	return (size_t)(at - bytes) + (form & BYTE ? 1 : form & WORD ? word : 0);
}

static size_t skim_direct_branch(const uint8_t *bytes, struct instruction *out)
{
	bool is_short = (bytes[0] & 0xf0) == 0x70 || bytes[0] == 0xeb;
	size_t length = is_short                                        ? 2
			: bytes[0] == 0xe8 || bytes[0] == 0xe9          ? 5
			: bytes[0] == 0x0f && (bytes[1] & 0xf0) == 0x80 ? 6
									: 0;
	int32_t distance = (int8_t)bytes[1]; // NOLINT(bugprone-signed-char-misuse): it has a sign

	if (!length)
		return 0;
	if (!is_short)
		memcpy(&distance, bytes + length - sizeof(distance), sizeof(distance));
	out->flow = bytes[0] == 0xe8 ? FLOW_CALL : bytes[0] >= 0xe9 ? FLOW_JUMP : FLOW_BRANCH;
	out->target = out->address + length + (uint64_t)(int64_t)distance;
	return length;
}

static size_t skim_epilogue(const uint8_t *bytes, struct instruction *out)
{
	static const uint8_t low_registers[] = {X86_RAX, X86_RCX, X86_RDX, X86_RBX,
						X86_RSP, X86_RBP, X86_RSI, X86_RDI};
	static const uint8_t add_to_rsp[] = {0x48, 0x83, 0xc4};
	bool is_high = bytes[0] == 0x41;
	uint8_t opcode = bytes[is_high];

	if (bytes[0] == 0xc3 || bytes[0] == 0xcc) {
		out->flow = bytes[0] == 0xc3 ? FLOW_RETURN : FLOW_TRAP;
		return 1;
	}
	if (!memcmp(bytes, add_to_rsp, sizeof(add_to_rsp))) {
		out->stack_change = (int64_t)(int8_t)bytes[sizeof(add_to_rsp)];
		return sizeof(add_to_rsp) + 1;
	}
	if ((opcode & 0xf8) != 0x58 || bytes[0] == 0x58 + ENCODED_RSP)
		return 0;
	out->popped = is_high ? X86_R8 + (opcode & 7) : low_registers[opcode & 7];
	out->stack_change = 8;
	return 1 + is_high;
}

bool x86_64_skim(const struct code *code, uint64_t address, struct instruction *out)
{
	instruction_start(out, address);
	if (!code_contains(code, out->address, LONGEST_INSTRUCTION))
		return false;

	const uint8_t *bytes = code->bytes + (out->address - code->address);
	size_t length = skim_direct_branch(bytes, out)
				?: skim_epilogue(bytes, out)
					   ?: skim_plain(bytes, out);

	out->next = out->address + length;
	return length;
}
