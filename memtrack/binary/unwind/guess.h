// Rules for code that has neither CFI nor, perhaps, a frame pointer: musl, JIT trampolines.
#pragma once

#include "binary/code/instruction.h"
#include "binary/unwind/rule.h"

// Follows the code from `pc` to a return, adding up what it pops. Gives RULE_FRAME_POINTER when
// the code uses one, or when no return is found.
struct unwind_rule unwind_guess(const struct code *code, uint64_t pc, bool is_return_address);
