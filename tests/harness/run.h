// Compiles one test, runs it under the tracker, and judges the result.
#pragma once

#include "harness/result.h"

struct result run_test(const struct test *test);
