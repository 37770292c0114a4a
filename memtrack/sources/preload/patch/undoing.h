// On x86-64: which of a function's first instructions a trampoline can undo, and how.
#pragma once

#include "sources/preload/patch/sites.h"

// What the instructions so far have done, with a bit for each register. A zeroed one is ready.
struct prologue_history {
	unsigned int pushed, named;
	unsigned int dead; // written before they were read, so they held no argument
};

// Call it for each of the site's moved instructions in turn.
bool undoing_is_possible(const struct patch_site *site, const struct code *code,
			 const struct instruction *instruction, struct prologue_history *history);

// The instruction that reverses one before the patched one. Many need none.
struct undoing {
	uint8_t size, bytes[8];
};

struct undoing undoing_of(const struct code *code, const struct instruction *instruction);
