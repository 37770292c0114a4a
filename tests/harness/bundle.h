// Adds to a bundle (a folder of compiled tests) the files that it needs to run on another machine.
// Each function returns an error message, or NULL.
#pragma once

#include "harness/tests.h"

// Copies the sources, which hold the expectations.
const char *bundle_add_sources(const struct tests *tests);
// Copies the loaders and shared libraries of these ELF files into root/, an overlay for /.
const char *bundle_add_libraries(const struct words *files);
