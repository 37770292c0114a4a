// How to get from a frame to its caller's, for one code address.
//
// A walk tracks four registers: the program counter, the stack pointer, the frame pointer and a
// spare one (rbx, on which the x86-64 loader's trampolines base their frames; on arm64, the link
// register). Compilers describe every call site with these.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum rule_kind {
	RULE_NONE,          // nothing is known
	RULE_FRAME,         // as the fields say
	RULE_FRAME_POINTER, // follow the frame pointer
	RULE_SIGNAL,        // the return from a signal handler: a ucontext is on the stack
	RULE_OUTERMOST,     // the entry of a thread
	RULE_COROUTINE,     // the entry of a fiber's stack: an address that no call pushed
	RULE_GO_CALLS_C,    // the caller's frames are on a goroutine's stack
};

// How to find the rule for a return address that a module's .eh_frame does not cover.
enum guessing {
	GUESS_NOTHING, // there may be other tables
	GUESS_FROM_CODE,
	GUESS_FRAME_POINTER,
};

enum rule_base {
	BASE_SP,
	BASE_FP,
	BASE_SPARE
};

enum saved_where {
	SAVED_NOWHERE, // the register still holds the value
	SAVED_AT_CFA,
	SAVED_AT_FP,
};

struct unwind_rule {
	uint8_t kind;
	uint8_t base;
	bool indirect; // the CFA is the word at base + cfa_offset, plus cfa_addend
	bool guessed;  // worked out from the code, for lack of CFI
	uint8_t return_saved, fp_saved, spare_saved;
	int8_t cfa_addend;
	int32_t cfa_offset, return_offset, fp_offset, spare_offset;
};
