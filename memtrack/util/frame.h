// The names of a frame, as symbols give them and a trace keeps them.
#pragma once

#include "util/base.h"

// One function at a code address. Inlining puts several at one address.
struct trace_frame {
	const char *function; // demangled; NULL when unknown
	const char *file;     // NULL when unknown
	uint32_t line;
	bool inlined;          // into the next frame
	const char *signature; // the function with its parameters, if its name leaves them out
};

enum trace_frame_kind {
	TRACE_FRAME_NATIVE,
	TRACE_FRAME_JIT,
	TRACE_FRAME_INTERPRETED, // a function of the program that an interpreter runs
	TRACE_FRAME_KINDS,
};

struct trace_location {
	const char *module;               // path of the mapped file, or a name such as "[jit]"
	uint64_t offset;                  // the address as the module's own symbols number it
	const struct trace_frame *frames; // innermost first; at least one
	uint32_t frame_count;
	enum trace_frame_kind kind;
	const char *build_id; // the module's, in hexadecimal; NULL when unknown
};
