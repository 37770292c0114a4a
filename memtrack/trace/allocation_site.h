// Which frame of a stack says what a block is for. The recorder merges blocks by it, and reports
// name them by it.
#pragma once

#include "trace/event.h"

enum container {
	CONTAINER_NONE,
	CONTAINER_STRING,
	CONTAINER_VECTOR,
	CONTAINER_DEQUE,
	CONTAINER_LIST,
	CONTAINER_TREE,
	CONTAINER_HASH_TABLE,
	CONTAINER_RUST_VEC,
	CONTAINER_RUST_DEQUE,
	CONTAINER_RUST_STRING,
	CONTAINER_RUST_LIST,
	CONTAINER_RUST_TREE,
	CONTAINER_RUST_HASH_TABLE,
	CONTAINER_RUST_ARC,
	CONTAINER_RUST_RC,
	CONTAINER_OF_PYTHON, // a Python object's items or attributes; known by the step above it
	CONTAINERS,
};

struct location_role {
	// The innermost frame that is neither a runtime's nor an allocator's wrapper, or NULL.
	const struct trace_frame *own;
	bool is_in_wrapper;       // its innermost frame is a wrapper, such as xmalloc
	enum container container; // that the frames inside `own` allocate for
};

struct location_role location_role(const struct trace_location *location, bool has_python);
// Of a container whose code calls another's, the one that the block belongs to.
enum container container_within(enum container outer, enum container inner);
// Such as "std::vector's buffer"; NULL for CONTAINER_NONE.
const char *container_title(enum container container);
