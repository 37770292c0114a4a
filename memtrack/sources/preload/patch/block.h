// Makes the block of hooks and trampolines for one module in one process; see hook.h.
#pragma once

#include "sources/preload/patch/sites.h"

struct block_place {
	uint64_t bias;    // of the module in the process
	uint64_t address; // of the block
	uint64_t key;
	struct library_layout layout;
};

// How far from the module's code its block may lie.
uint64_t hook_block_reach(enum architecture architecture);
// No block for the plan is larger.
size_t hook_block_size_limit(const struct patch_plan *plan);
// `code_at` gives the module's code around an address. NULL if something is out of the block's
// reach. The caller frees it.
struct hook_block *hook_block_make(const struct patch_plan *plan, const struct block_place *place,
				   struct code (*code_at)(const void *module, uint64_t address),
				   const void *module);
