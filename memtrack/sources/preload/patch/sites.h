// Finds the functions of a module that the preload engine patches, and how each can be.
#pragma once

#include "binary/allocators/functions.h"
#include "sources/preload/patch/hook.h"

enum {
	X86_JUMP_SIZE = 5,
	MAX_MOVED_INSTRUCTIONS = 12,
	SHORTCUT_ARGUMENTS = 4, // a shortcut reads one of the first four
};

// Addresses are the module's own.
struct patch_site {
	uint64_t address;
	enum hook_kind kind;
	uint16_t entry_point;
	uint64_t usable_size; // as in struct hook

	// The instructions that move to the trampoline, from the function's first.
	struct instruction moved[MAX_MOVED_INSTRUCTIONS];
	uint8_t moved_count;
	uint8_t patch_offset, patch_size;
	// On x86-64 a jump does not fit in it, so its patch runs on into that of the next site.
	bool is_short, follows_short;
	uint64_t relay; // see prologue.h; or 0

	bool has_shortcut, delays_frees;
	struct code_range {
		uint64_t start, size;
	} ranges[MAX_HOOK_RANGES];
};

struct patch_plan {
	VEC(struct patch_site) sites; // by address
	bool has_allocator;
	char *shortfall; // NULL, or what could not be patched and why
	uint64_t clock_gettime, pthread_self, pthread_getattr_np, pthread_attr_getstack; // or 0
};

struct patch_options {
	bool samples, checks_leaks, delays_frees, tells_turns;
	bool code_may_run; // threads may be in it already, so a patch may change only one
			   // instruction
	bool attaches;     // the library may be one that the loader does not know
	bool is_static;    // so it is in this module, which has no loader; need not be given
};

void patch_plan_make(struct patch_plan *plan, struct module *module, struct patch_options options);
void patch_plan_free(struct patch_plan *plan);

// Fills in which instructions of the site move. Returns NULL, or why it cannot be patched safely.
// Both avoid the bytes that `plan`'s sites use. The first is for code that has not run yet.
const char *patch_site_place(struct patch_site *site, const struct code_image *image,
			     const struct patch_plan *plan);
const char *patch_site_place_in_running_code(struct patch_site *site,
					     const struct code_image *image,
					     const struct patch_plan *plan);
