// Chooses the instructions to probe.
//
// The kernel emulates a few kinds of instruction under a uprobe and single-steps the rest. That
// costs a second trap, and is over ten times as slow in a virtual machine. So an entry probe goes
// on the first instruction that can be emulated and at which the function's arguments are still
// known.
#pragma once

#include "binary/allocators/function_body.h"
#include "binary/allocators/shape.h"

struct entry_placement {
	uint64_t address;
	bool emulated;
	uint8_t registers[SHAPE_MAX_ARGUMENTS]; // where each needed argument is by then
};

// Every call passes the place exactly once, with the arguments in `needed` (a bit for each) still
// in registers. With `needs_frame`, the stack pointer and return address are also as the caller
// left them, as a return probe requires.
struct entry_placement place_entry(const struct code_image *image, uint64_t function,
				   unsigned int needed, bool needs_frame);

// The same for a function that frees argument `position`. Programs often free null, which is no
// event, so the place lies past the function's own test for that where it can.
struct entry_placement place_free(const struct code_image *image, uint64_t function, int position);

enum exit_when {
	EXIT_ALWAYS,
	EXIT_IF_TAKEN,
	EXIT_IF_NOT_TAKEN
};

// A place from which the function returns without any further decision or call.
struct exit_placement {
	uint64_t address;
	enum exit_when when;
	int8_t condition;        // of the x86 branch at `address`
	uint8_t result_register; // holds what will be returned
	int32_t frame_offset;    // from the stack pointer to where the caller left it
};

typedef VEC(struct exit_placement) exit_list;

// For a function that may throw, where a return probe's trampoline would break the unwinding.
// Follows tail calls. False if some path leaves for code that cannot be followed.
bool place_exits(const struct code_image *image, uint64_t function, exit_list *exits);

// A place inside a function at which its size argument is still known.
struct late_entry {
	uint64_t address;
	uint8_t size_register;
	int32_t frame_offset;
	bool hands_over; // it is a jump to another function, so no exit follows it
};

struct shortcut_placement {
	VEC(struct late_entry) entries;
	exit_list exits;
};

// For an x86-64 malloc with a shortcut: a way to its result that calls nothing, as through a
// thread's cache. One probe there is both entry and exit, and spares the return probe. A call that
// takes another way passes an entry before it calls anything, and an exit once its result is
// settled; it may pass several of each, but no entry after an exit. False if that cannot be shown.
bool place_shortcut(const struct code_image *image, uint64_t function,
		    struct shortcut_placement *placement);
void shortcut_placement_free(struct shortcut_placement *placement);
