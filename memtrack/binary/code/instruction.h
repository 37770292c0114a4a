// What one machine instruction does, reduced to what probe placement and unwinding ask about.
// Registers have their DWARF numbers. Both architectures decode on any host, so both are tested.
#pragma once

#include "util/base.h"

enum architecture {
	ARCH_X86_64,
	ARCH_ARM64
};

#ifdef __aarch64__
#define ARCH_NATIVE ARCH_ARM64
#else
#define ARCH_NATIVE ARCH_X86_64
#endif

enum {
	X86_RAX = 0,
	X86_RDX = 1,
	X86_RCX = 2,
	X86_RBX = 3,
	X86_RSI = 4,
	X86_RDI = 5,
	X86_RBP = 6,
	X86_RSP = 7,
	X86_R8 = 8,
	X86_R9 = 9,
	ARM64_LINK = 30,
	ARM64_STACK = 31,
	REGISTER_COUNT = 32,
	NO_REGISTER = 0xff,
};

// Bytes that sit at `address` in a program.
struct code {
	enum architecture architecture;
	const uint8_t *bytes;
	uint64_t address;
	size_t size;
};

enum flow {
	FLOW_NEXT,
	FLOW_CALL,   // a system call too
	FLOW_JUMP,   // to target
	FLOW_BRANCH, // to target, or on
	FLOW_INDIRECT_JUMP,
	FLOW_RETURN,
	FLOW_TRAP,
};

enum stack_effect {
	STACK_MOVED,   // by stack_change bytes, which is mostly 0
	STACK_FROM_FP, // set from the frame pointer
	STACK_UNKNOWN,
};

struct instruction {
	uint64_t address, next, target;
	enum flow flow;
	bool emulated;       // the kernel emulates it under a uprobe, instead of single-stepping it
	bool uses_link;      // reads, signs or writes arm64's link register
	bool is_landing_pad; // endbr64
	bool is_padding;     // an x86 nop
	bool is_system_call;
	uint8_t rip_offset; // where in an x86 instruction a displacement from rip lies, or 0
	uint32_t written;   // a bit for each register
	uint8_t copy_from, copy_to; // a whole-register move, or NO_REGISTER
	uint8_t popped;             // or NO_REGISTER
	uint8_t tested;             // compared with 0 by x86's test, or NO_REGISTER
	uint8_t cleared;            // set to 0 by x86's xor, or NO_REGISTER
	int8_t condition;           // the x86 condition code of a FLOW_BRANCH, or -1
	enum stack_effect stack_effect;
	int64_t stack_change;
};

static inline void instruction_start(struct instruction *instruction, uint64_t address)
{
	*instruction = (struct instruction){
		.address = address,
		.copy_from = NO_REGISTER,
		.copy_to = NO_REGISTER,
		.popped = NO_REGISTER,
		.tested = NO_REGISTER,
		.cleared = NO_REGISTER,
		.condition = -1,
	};
}

// False outside the code, and for bytes that are no known instruction.
bool code_decode(const struct code *code, uint64_t address, struct instruction *instruction);
// The same, but much faster, and sure to give only the addresses, the flow and the effect on the
// stack.
bool code_skim(const struct code *code, uint64_t address, struct instruction *instruction);
// Its quick part, which needs no library. False for an instruction that is not a common one.
bool x86_64_skim(const struct code *code, uint64_t address, struct instruction *instruction);
// The GOT slot through which the PLT stub at `address` jumps, or 0 if it is no such stub.
uint64_t code_plt_slot(const struct code *code, uint64_t address);

static inline bool code_contains(const struct code *code, uint64_t address, size_t size)
{
	return address >= code->address && size <= code->size &&
	       address - code->address <= code->size - size;
}
