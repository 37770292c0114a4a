// Finds the frame of a stack that the user can change: the innermost that is not a library's.
#pragma once

#include "profile/call_tree.h"

// How likely a frame is to be the user's, least likely first.
enum standing {
	STANDING_UNKNOWN,
	STANDING_SYSTEM,  // a system library, or a language's standard library
	STANDING_PACKAGE, // what pip, Cargo and the like have installed
	STANDING_OWN,
	STANDING_OWN_LINE, // and its file is known
};

enum standing frame_standing(const struct call_node *node);

// Whether a debug file would give the frame a line; and a name that is worth having.
bool frame_lacks_line(const struct call_node *node);
bool frame_lacks_name(const struct call_node *node);

// How much say the user's code has in an allocation, least first.
enum directness {
	ASKS_A_LIBRARY,
	ASKS_A_CONTAINER,  // or anything else in the language's standard library
	ASKS_FOR_A_BUFFER, // from the allocator itself, or as a vector, a string or a box
};

// The names must not be folded.
enum directness stack_directness(const struct trace_names *recorded, uint32_t stack);

// Nodes of one stack. Where it has none of the user's frames, these are of the best that it has.
struct own_frames {
	enum standing standing;
	uint32_t innermost;
	// The same, or its first caller that is not named as a wrapper of the allocator would be.
	uint32_t past_wrappers;
};

// `standings`, if not NULL, remembers the standing of each of the tree's labels, and starts zeroed.
struct own_frames own_frames_find(const struct call_tree *tree, uint32_t node, uint8_t *standings);
