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
	// It takes an alignment. No operator new has this, since events do not tell its forms
	// apart.
	TRAIT_ALIGNS = 1 << 10,
	TRAIT_NAMES_PART = 1 << 11,  // its heap argument is a thread's part of a heap: a theap
	TRAIT_NAMES_GROUP = 1 << 12, // its heap argument stands for heaps that no call ties to it
	TRAIT_NEW = TRAIT_THROWS | TRAIT_CALLS_HANDLER,
};

// Whose heaps a function's blocks are in. One process may have several allocators.
enum allocator_family {
	FAMILY_OTHER, // it has no heaps that can be freed whole
	FAMILY_JEMALLOC,
	FAMILY_MIMALLOC,
	FAMILY_CUSTOM,
	FAMILY_OF_MALLOC, // whichever allocator serves the process's malloc
};

struct entry_point {
	const char *symbol;
	const char *name; // what events call it
	struct shape shape;
	unsigned int traits;
	enum allocator_family family;
};

// Whether a call lasts until it returns: it then has a result, and hides the calls inside it.
// What a user's function for a whole heap returns is not known, and what it frees is counted.
static inline bool is_followed_heap_call(enum shape_kind kind, unsigned int traits)
{
	return kind > SHAPE_FREE && !(traits & TRAIT_CUSTOM);
}

size_t entry_point_count(void);
const struct entry_point *entry_point_at(size_t index);
// The index of the entry point that a symbol names, or -1.
int entry_point_find(const char *symbol);
// The same for what is left of a symbol after an allocator's prefix.
int entry_point_find_after_prefix(const char *rest, enum allocator_family family);
// The same for wrappers and inner functions, which the two above do not find.
int entry_point_find_inlining(const char *symbol);
// Adds FUNCTION:SHAPE. Returns NULL, or what is wrong with it.
const char *entry_point_add(const char *definition);
