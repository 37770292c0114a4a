// Judges a test's limit as soon as the test ends, from the trace that is being recorded. Each part
// of the trace is read once, however many tests have limits.
#pragma once

#include "sources/regions/server.h"

struct test_limits *test_limits_new(void);

// Its context is a struct test_limits.
limit_judge test_limits_judge;
void test_limits_free(struct test_limits **limits);
