#include "harness/tests.h"
#include "sample.h"

#define VALID "BEGIN(main);\nmalloc(1); // EXPECT: alloc a 1 at main\n"

static void mistakes_are_refused(MAYBE_UNUSED void **state)
{
	static const char *const mistakes[] = {
		"// EXPCT: free a",
		"// EXPECT:",
		"// EXPECT: free typo",
		"// EXPECT: free a now",
		"// EXPECT(nobody): free a",
		"x(); // EXPECT: alloc b at main",
		"x(); // EXPECT: alloc b 9..1 at main",
		"x(); // EXPECT: alloc b 1",
		"x(); // EXPECT: alloc b 1 at",
		"x(); // EXPECT: alloc b 1 at leaf main",
		"x(); // EXPECT: alloc b 1 at leaf <",
		"x(); // EXPECT: alloc b 1 at leaf < never_calls_it",
		"x(); // EXPECT: alloc b 1 at leaf < main@unknown",
		"x(); // EXPECT: realloc b 1 at main",
		"// EXPECT: 3 times {",
		"// EXPECT: 0 times {\n// EXPECT: }",
		"// EXPECT: }",
		"// TRACK: sometimes",
		"// EXIT: 256",
		"// HARNESS: strave",
		"x(); // RMAP: anon +1M",
		"CHECKPOINT(); // RMAP: anon 1M",
	};

	assert_non_null(fixture_parse("/c/a.c", VALID));
	for (size_t i = 0; i < ARRAY_SIZE(mistakes); i++)
		if (fixture_parse("/c/a.c", text(VALID "%s\n", mistakes[i])))
			fail_msg("accepted: %s", mistakes[i]);
	assert_null(fixture_parse("/c/a.c", "BEGIN(main);\n"));
	assert_null(fixture_parse("/c/a.txt", VALID));
}

static const char *tests_of(const char *directives)
{
	struct tests *tests = NEW(struct tests);
	const char *names = "";

	if (!tests_add(tests, fixture_parse("/c/a.c", text("%s\n" VALID, directives))))
		return "refused";
	vec_for_each (test, tests)
		names = text("%s%s", names, text_after(test->name, "c/a"));
	return names;
}

static void variants_come_from_directives(MAYBE_UNUSED void **state)
{
	assert_string_equal(tests_of(""), ":glibc-dynamic:gcc-O2");
	assert_string_equal(tests_of("// ALLOCATORS: musl-*\n// BUILDS: gcc-* -*-fp"),
			    ":musl-dynamic:gcc-O2:musl-dynamic:gcc-O0:musl-static:gcc-O2");
	assert_string_equal(tests_of("// ALLOCATORS: glibc-static jemaloc-*"), "refused");
	assert_string_equal(tests_of("// BUILDS: rustc-O2"), "refused");
}

static void nested_loops_repeat_at_each_scale(MAYBE_UNUSED void **state)
{
	const struct fixture *fixture =
		fixture_parse("/c/a.c", "// EXPECT: 5|2 times {\n// EXPECT: 3 times {\n" VALID
					"// EXPECT: }\n// EXPECT: free a\n// EXPECT: }\n");
	const size_t expected[SCALE_COUNT] = {5 * (3 + 1), 2 * (3 + 1)};

	for (enum scale scale = SCALE_FULL; scale < SCALE_COUNT; scale++) {
		struct walk walk = {0};
		size_t steps = 0;

		while (walk_next(&walk, fixture_track(fixture, "main"), scale))
			steps++;
		assert_int_equal(steps, expected[scale]);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(mistakes_are_refused),
		cmocka_unit_test(variants_come_from_directives),
		cmocka_unit_test(nested_loops_repeat_at_each_scale),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
