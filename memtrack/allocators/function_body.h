// The decoded instructions of a function, with those of the code that it jumps to.
#pragma once

#include "allocators/placement.h"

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
