// Builds the compiler's command line for a test's allocator and compiler setting.
#pragma once

#include "harness/tests.h"

// One file that a test compiles from its fixture's source.
struct target {
	const char *output;
	const struct setup *setup;
	const struct words *flags;
	bool plugin;
};

// Returns NULL, with the reason in `missing`, when a compiler or library is not installed.
struct words *toolchain_command(const struct test *test, const struct target *target,
				const char **missing);
// The path of a library for the target machine, or NULL.
const char *toolchain_library(const char *file);
const char *toolchain_musl_folder(void);
