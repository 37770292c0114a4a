// What the preload library must know of a CPython to read its frames. The recorder fills it in.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
	// These are the same in every version that is known.
	PYTHON_OBJECT_TYPE = 8,
	PYTHON_OBJECT_SIZE = 16, // a string's length too
	PYTHON_STRING_STATE = 32,
	PYTHON_BYTES_CONTENTS = 32,
	PYTHON_TYPE_FLAGS = 168,
	PYTHON_TYPE_IS_READY = 1 << 12,
	PYTHON_LARGEST_POOLED = 512,

	// The mean distance between the sampled bytes of the pool, when everything else is exact.
	PYTHON_POOL_INTERVAL = 16 << 10,
};

// How the frames that one call of the interpreter's loop runs are told from those of the next.
enum python_grouping {
	PYTHON_ONE_FRAME_A_CALL,
	PYTHON_FLAGGED_ENTRY, // the outermost has a flag
	PYTHON_SHIM_FRAME,    // they end with a frame that belongs to the C stack
};

// Offsets of fields, in bytes.
struct python_offsets {
	uint16_t thread_frame;
	int16_t indirect_frame; // if not negative, the frame is this far into what the former
				// points at
	uint16_t frame_previous, frame_code, frame_position, frame_marker;
	uint16_t code_name, code_file, code_lines, code_first_line;
	uint16_t code_instructions; // 0 where the frame's position is a number, not a pointer
	uint16_t ascii_size, compact_size;
	uint8_t grouping;
	bool position_is_in_bytes; // and not in instructions of two bytes
};

enum python_recycled_type {
	PYTHON_FLOAT,
	PYTHON_TUPLE,
	PYTHON_LIST,
	PYTHON_DICT,
	PYTHON_RECYCLED_TYPES
};

// Where Python keeps freed objects to use again.
struct python_free_lists {
	uint64_t types[PYTHON_RECYCLED_TYPES]; // 0 for one that is to be left alone
	uint64_t runtime, runtime_size;        // holds the main interpreter's lists
	// How many linked lists lie there side by side, starting with that of floats.
	uint8_t count;
	int8_t length_offset; // of a list's length, from its head
	bool has_dict_watchers, has_keys_size_in_bits;
};

struct python_layout {
	uint64_t code_type; // 0 if the process has no interpreter that is known
	uint64_t is_initialized, this_thread_state, get_allocator, set_allocator;
	uint64_t allocator_name; // a function too; 0 if it is not exported
	// Before 3.12, `this_thread_state` knows only a thread's first interpreter. These functions
	// lead to its state in another; they are 0 in later versions.
	uint64_t running_thread_state, newest_interpreter, main_interpreter;
	uint16_t thread_owner;  // the offset of the field that tells whose a state is
	bool owner_is_on_stack; // that field points into the thread's stack; or else it is its id
	uint16_t interpreter_threads; // the offset of an interpreter's first state
	struct python_offsets offsets;
	struct python_free_lists free_lists;
	// Calls from here get no Python frames. The loader allocates while it moves a thread's
	// variables, and from 3.15 `this_thread_state` reads one of those.
	uint64_t loader_start, loader_size;
	uint64_t pool_interval; // 0 to record each object
};

// A Python frame is one word in a stack, after all of the native frames.
#define FRAME_PYTHON (1ULL << 62)
#define FRAME_PYTHON_ENTRY (1ULL << 61) // the outermost of its group

enum {
	PYTHON_CODE_ID_BITS = 40, // the lowest; 0 for a frame whose code is unknown
	PYTHON_POSITION_BITS = 21,
	PYTHON_NO_POSITION = (1 << PYTHON_POSITION_BITS) - 1,
};

// A code object is described by these, in this order. Each may come in several pieces.
enum python_code_part {
	PYTHON_CODE_NAME,
	PYTHON_CODE_FILE,
	PYTHON_CODE_LINES,
	PYTHON_CODE_PARTS
};
