// Lists and selects the tests. A test is one fixture, linked to one allocator in one way, and built
// with one compiler setting.
#pragma once

#include "harness/fixture.h"
#include "harness/variants.h"

struct test {
	const char *name; // "c/realloc:glibc-dynamic:gcc-O2"
	const struct fixture *fixture;
	const struct setup *setup;
	const struct build *build;
	bool quick;
};

struct tests {
	struct test *items;
	size_t count, capacity;
};

// Adds every test of the fixture. Reports a directive that names no variant, and returns false.
bool tests_add(struct tests *tests, const struct fixture *fixture);
// The tests that the command line asks for, in all shards; NULL after an error has been reported.
struct tests *tests_select(void);
// Those of them that --shard asks for.
struct tests *tests_shard(const struct tests *selected);

// The folder of the test's compiled files, and its program.
const char *test_folder(const struct test *test);
const char *test_program(const struct test *test);
// The first feature that the test needs and the tracker does not offer, or NULL.
const char *test_lacks(const struct test *test, const char *offers);
// Why the test is expected to fail, or NULL.
const char *test_xfail(const struct test *test);
