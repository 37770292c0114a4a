// Machine code at address BASE, as one function or as two.
#pragma once

#include "sources/uprobes/placement/placement.h"

enum {
	BASE = 0x1000
};

static uint64_t image_split, image_end, image_slot_target;

static inline bool image_bounds(MAYBE_UNUSED void *context, uint64_t address, uint64_t *start,
				uint64_t *end)
{
	*start = address < image_split ? BASE : image_split;
	*end = address < image_split ? image_split : image_end;
	return address >= BASE && address < image_end;
}

static inline uint64_t image_slot(MAYBE_UNUSED void *context, MAYBE_UNUSED uint64_t slot)
{
	return image_slot_target;
}

// The second function starts `split` bytes in; 0 means that there is only one.
static inline struct code_image image_of(enum architecture architecture, const void *bytes,
					 size_t size, size_t split)
{
	image_end = BASE + size;
	image_split = split ? BASE + split : image_end;
	return (struct code_image){
		{architecture, bytes, BASE, size}, NULL, image_bounds, image_slot, 0, false};
}

#define X86(bytes) image_of(ARCH_X86_64, bytes, sizeof(bytes) - 1, 0)
#define X86_TWO(first, second)                                                                     \
	image_of(ARCH_X86_64, first second, sizeof(first second) - 1, sizeof(first) - 1)
#define ARM64(...)                                                                                 \
	image_of(ARCH_ARM64, (const uint32_t[]){__VA_ARGS__}, sizeof((uint32_t[]){__VA_ARGS__}), 0)

#define ENDBR64 "\xf3\x0f\x1e\xfa"
#define TEST_RDI "\x48\x85\xff"
#define TEST_RAX "\x48\x85\xc0"
#define MOV_RDI_TO_RAX "\x48\x89\xf8"
#define MOV_RDI_TO_RCX "\x48\x89\xf9"
#define MOV_R11_TO_RAX "\x4c\x89\xd8"
#define MOV_EDI_TO_EAX "\x89\xf8"
#define LOAD_RAX "\x48\x8b\x07"
#define SHIFT_RDI "\x48\xc1\xef\x03"
#define MUL_RDX "\x48\xf7\xe2"
#define SUB_RSP "\x48\x83\xec\x08"
#define ADD_RSP "\x48\x83\xc4\x08"
#define PUSH_RBX "\x53"
#define PUSH_R12 "\x41\x54"
#define POP_RBX "\x5b"
#define LONG_NOP "\x0f\x1f\x00"
#define SYSCALL "\x0f\x05"
#define RET "\xc3"
#define CALL_NEXT "\xe8\x00\x00\x00\x00"
#define JUMP_TO_RAX "\xff\xe0"
#define JUMP_THROUGH_SLOT "\xff\x25\x00\x10\x00\x00"
// Each is followed by a displacement from the next instruction.
#define JE "\x74"
#define JMP "\xeb"

#define A64_BTI 0xd503245f
#define A64_PACIASP 0xd503233f
#define A64_CMP_X0 0xf100001f
#define A64_MOV_X0_TO_X3 0xaa0003e3
#define A64_ADD_1_TO_X0 0x91000400
#define A64_PUSH_FRAME 0xa9bf7bfd
#define A64_ADRP_X1 0x90000001
#define A64_CBZ_X3_NEXT 0xb4000023
#define A64_BEQ_NEXT 0x54000020
#define A64_BACK_TWO 0x17fffffe
#define A64_SVC 0xd4000001
#define A64_RET 0xd65f03c0
