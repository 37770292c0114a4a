// The ways in which a fixture is built. Adding an allocator or a compiler is one row in variants.c.
#pragma once

#include "harness/text.h"

// An allocator and how it is linked.
struct setup {
	const char *allocator, *linking;
	const char *needs;      // features that a tracker must offer
	const char *library;    // the file to link or preload; NULL for libc's allocator
	const char *symbol;     // by which the program checks that the allocator is there
	const char *link_flags; // after the library
	const char *prefix;     // of jemalloc's functions
	bool standard;          // part of "all"
};

// A compiler and its options.
struct build {
	const char *name;
	enum compiler {
		COMPILER_GCC,
		COMPILER_CLANG,
		COMPILER_RUSTC
	} compiler;
	const char *flags;
	bool frame_pointers;
};

extern const struct setup setups[];
extern const struct build builds[];
extern const size_t setup_count, build_count;

const char *setup_name(const struct setup *setup);
// Whether the word is its allocator, such as jemalloc, or a glob of its name.
bool setup_matches(const struct setup *setup, const char *word);
const struct setup *setup_named(const char *name);
