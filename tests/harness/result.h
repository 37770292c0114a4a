// The outcome of a test, and how it is printed and written as JUnit XML.
#pragma once

#include "harness/tests.h"

enum outcome {
	OUTCOME_PASS,
	OUTCOME_FAIL,   // the tracker is wrong
	OUTCOME_BROKEN, // the fixture or the machine is
	OUTCOME_SKIP,
	OUTCOME_XFAIL,
	OUTCOME_XPASS,
	OUTCOME_COUNT,
};

struct result {
	enum outcome outcome;
	const char *detail;
	double seconds;
};

#define RESULT(outcome_name, why) ((struct result){OUTCOME_##outcome_name, why, 0})
#define NOT_OFFERED "not offered: "

// For something that could be installed or granted: a skip, or broken under --strict.
struct result result_missing(const char *why);
struct result result_expecting(struct result result, const char *xfail_reason);
bool outcome_is_bad(enum outcome outcome);

void result_print(const struct test *test, const struct result *result);
// `results` has one item for each test.
void results_summarise(const struct tests *tests, const struct result *results);
void results_write_junit(FILE *out, const struct tests *tests, const struct result *results);
