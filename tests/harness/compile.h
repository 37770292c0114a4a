// Compiles tests into the cache or into a bundle, and records the outcome for the run that follows.
#pragma once

#include "harness/result.h"

// Does nothing when the sources and commands are those of the last time.
struct result compile_cell(const struct cell *cell);
// What compile_cell left: a pass means that the program is ready to run.
struct result compile_state(const struct cell *cell);
// The value for LD_PRELOAD, or NULL.
const char *compile_preload(const struct cell *cell);
