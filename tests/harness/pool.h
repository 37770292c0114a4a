// Runs tests side by side, each in a process of its own, so that a crash costs only that test.
#pragma once

#include "harness/result.h"

typedef struct result test_action(const struct test *test);

// Prints each result as it comes, and returns them in the order of the tests.
struct result *pool_run(const struct tests *tests, test_action *action);
