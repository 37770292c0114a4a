// The allocator functions to record: those of entry_points.def, and the user's own.
#pragma once

#include "binary/allocators/shape.h"

enum entry_trait {
	TRAIT_PREFIXED = 1 << 0,         // also found with a prefix; see prefixes.h
	TRAIT_SIGNATURE = 1 << 1,        // shows that its module is an allocator
	TRAIT_THROWS = 1 << 2,           // an exception may leave it
	TRAIT_CALLS_HANDLER = 1 << 3,    // may run the program's new-handler
	TRAIT_DELETE = 1 << 4,           // a program may replace it with its own
	TRAIT_FREES_ON_FAILURE = 1 << 5, // reallocf
	TRAIT_CUSTOM = 1 << 6,           // named with --allocator
	TRAIT_ARENA_FLAGS = 1 << 7,      // its heap argument is jemalloc's flags; see arenas.h
	// These two are entry points only where the allocator was inlined; see inner_calls.h.
	TRAIT_WRAPPER = 1 << 8, // a program's own, which holds a copy of the fast path
	TRAIT_INNER = 1 << 9,   // the slow path, which only entry points should call
	TRAIT_NEW = TRAIT_THROWS | TRAIT_CALLS_HANDLER,
};

struct entry_point {
	const char *symbol;
	const char *name; // what events call it
	struct shape shape;
	unsigned int traits;
};

size_t entry_point_count(void);
const struct entry_point *entry_point_at(size_t index);
// The index of the entry point that a symbol names, or -1.
int entry_point_find(const char *symbol);
// The same for what is left of a symbol after an allocator's prefix.
int entry_point_find_after_prefix(const char *rest);
// The same for wrappers and inner functions, which the two above do not find.
int entry_point_find_inlining(const char *symbol);
// Adds FUNCTION:SHAPE. Returns NULL, or what is wrong with it.
const char *entry_point_add(const char *definition);
