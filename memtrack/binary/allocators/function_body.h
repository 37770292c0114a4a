// The decoded instructions of a function, with those of the code that it jumps to.
#pragma once

#include "binary/code/instruction.h"
#include "util/vec.h"

struct code_image {
	struct code code;
	void *context;
	bool (*function_bounds)(void *context, uint64_t address, uint64_t *start, uint64_t *end);
	// The function in this image that a GOT slot names, or 0.
	uint64_t (*slot_target)(void *context, uint64_t slot);
	uint64_t abort; // the address of that function, or 0
	// A probe inside a restartable sequence may see a result that is never committed. With this
	// set, exits are only the return instructions themselves.
	bool has_restartable_sequences;
};

struct function_body {
	VEC(struct instruction) instructions;
	bool complete; // everything was decoded, and every jump was followed
};

// `jumps` limits how many jumps between functions are followed in a row. The target of a jump to
// a PLT stub is changed to the function behind it.
void function_body_read(struct function_body *body, const struct code_image *image,
			uint64_t function, int jumps);
const struct instruction *function_body_at(const struct function_body *body, uint64_t address);

// Where each register's value came from, along a straight run of instructions.
struct provenance {
	uint8_t origin[REGISTER_COUNT]; // the register that held it at the start, or NO_REGISTER
};

void provenance_start(struct provenance *provenance);
void provenance_apply(struct provenance *provenance, const struct instruction *instruction);
