// Compiles one test, runs it under the tracker, and judges the result.
#pragma once

#include "harness/judge.h"
#include "harness/launch.h"
#include "harness/result.h"

struct result run_test(const struct test *test);
// What is needed to judge the events of a launch.
struct trial trial_of(const struct test *test, const struct launch *launch);
// A temporary folder in which a fixture may write, or NULL with errno set.
const char *run_make_folder(void);
