// Runs a test's program, with whatever its HARNESS directive asks to happen around it.
#pragma once

#include "harness/journal.h"
#include "harness/tests.h"

// One process tree that was run, with its output, errors and trace in `folder`.
struct launch {
	const char *folder;
	bool traced;
	int status;            // see command_wait
	struct time_span span; // by the harness's clock
	const struct journal *journal;
};

// The program, and the companion that some fixtures run beside it.
struct launches {
	struct launch items[2];
	size_t count;
};

struct launches launch_test(const struct test *test, const char *folder, bool traced);
const char *launch_errors(const struct launch *launch);
