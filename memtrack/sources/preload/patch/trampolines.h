// What block.c needs from each architecture. Both are built on any host, so both are tested.
#pragma once

#include <string.h>

#include "sources/preload/patch/block.h"

// Appends to a block, which has room.
struct assembler {
	struct hook_block *block;
	const struct block_place *place;
	struct code code; // of the module, around the site
	bool is_out_of_reach;
	uint64_t previous_target; // where the patch of the site before leads, if that one is short
};

static inline uint64_t assembler_here(const struct assembler *assembler)
{
	return assembler->block->address + assembler->block->size;
}

static inline void assembler_add(struct assembler *assembler, const void *bytes, size_t size)
{
	memcpy((char *)assembler->block + assembler->block->size, bytes, size);
	assembler->block->size += (uint32_t)size;
}

// The address that a part of the block's header, or a hook, has in the process.
static inline uint64_t assembler_address_of(const struct assembler *assembler, const void *part)
{
	return assembler->block->address +
	       (uint64_t)((const char *)part - (const char *)assembler->block);
}

bool patch_ends_path(const struct instruction *instruction);
bool patch_is_padding(const struct code *code, const struct instruction *instruction);
// Where the padding from `address` on ends, if that is before `wanted`.
uint64_t patch_end_of_padding(const struct code *code, uint64_t address, uint64_t wanted);
// Whether the function jumps to a place after its start and before `end`.
bool patch_is_jumped_into(const struct code_image *image, uint64_t function, uint64_t end);

bool x86_64_can_move(const struct code *code, const struct instruction *instruction);
bool arm64_can_move(const struct code *code, uint64_t address);
bool arm64_is_landing_pad(const struct code *code, uint64_t address);

// These write the site's trampoline, and fill in the hook's patch and addresses.
void x86_64_write_trampoline(struct assembler *assembler, const struct patch_site *site,
			     struct hook *hook);
void arm64_write_trampoline(struct assembler *assembler, const struct patch_site *site,
			    struct hook *hook);
