// Compiles tests into the cache or into a bundle, and records the outcome for the run that follows.
#pragma once

#include "harness/result.h"

// Does nothing when the sources and commands are those of the last time.
struct result compile_test(const struct test *test);
// What compile_test left: a pass means that the program is ready to run.
struct result compile_state(const struct test *test);
// The value for LD_PRELOAD, or NULL.
const char *compile_preload(const struct test *test);
