// Follows x86-64 code from an address to a return, adding up what it pops. It allocates nothing, so
// that the library can use it inside a program.
#pragma once

#include "binary/code/instruction.h"
#include "binary/unwind/rule.h"

enum {
	SEARCHED_INSTRUCTIONS = 4096
};

struct search_path {
	uint64_t address;
	int32_t popped;
	int32_t fp_at, spare_at; // where the path popped them from, or -1
};

struct return_search {
	// As code_skim(). With `needs_all`, the search fails where this does; else that path ends.
	bool (*skim)(const struct code *code, uint64_t address, struct instruction *instruction);
	bool needs_all;
	// Room for the paths that wait, and for the distant addresses that have been visited. With
	// twice SEARCHED_INSTRUCTIONS of each, it never runs out.
	struct search_path *paths;
	uint64_t *far;
	size_t path_room, far_room;
};

// Gives RULE_FRAME_POINTER when the code uses one, or when no return is found. Gives RULE_NONE if
// the search fails or runs out of room.
struct unwind_rule return_search_run(const struct return_search *search, const struct code *code,
				     uint64_t pc, bool is_return_address);
