// What makes a folder of compiled cells run on another machine. Each returns a fault, or NULL.
#pragma once

#include "harness/cells.h"

// Copies the sources, which hold the expectations.
const char *bundle_add_sources(const struct cells *cells);
// Copies the loaders and shared libraries of these ELF files into root/, an overlay for /.
const char *bundle_add_libraries(const struct words *files);
