// Recognises x86-64 functions that keep a frame pointer, in code without CFI.
#pragma once

#include "binary/code/instruction.h"

// True if the function that made this call is seen to set up rbp as it starts.
bool prologue_keeps_frame_pointer(const struct code *code, uint64_t return_address);
// Whether most of the functions without CFI do, judging by a sample of the code.
bool prologue_is_usual(const struct code *code, bool (*has_cfi)(void *context, uint64_t address),
		       void *context);
