// Recognises the frames that belong to a language rather than to the program.
#pragma once

#include "trace/event.h"

// The standard library of C++ or Rust, or the C library's code that starts programs and threads.
// Its other functions, such as strdup, say what a block is for, so they are not included.
bool frame_is_runtime(const struct trace_location *location, const struct trace_frame *frame);
// The native code of CPython.
bool frame_is_python_interpreter(const struct trace_location *location,
				 const struct trace_frame *frame);
// Without its debug file, most of the C library's start-up code has no name.
bool location_is_unnamed_libc(const struct trace_location *location);

// The list ends with NULL.
bool starts_with_any(const char *text, const char *const *prefixes);
// Of GoogleTest or pytest.
bool frame_is_test_runner(const struct trace_frame *frame);
