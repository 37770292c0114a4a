#include <string.h>

#include "profile/stable_name.h"
#include "profile/suppressions.h"
#include "unit.h"

static void patterns_match_as_leak_sanitizers_do(MAYBE_UNUSED void **state)
{
	static const struct {
		const char *pattern, *name;
		bool matches;
	} cases[] = {
		{"cache", "grow_cache_now", true},
		{"Cache", "grow_cache", false},
		{"^grow", "grow_cache", true},
		{"^cache", "grow_cache", false},
		{"cache$", "grow_cache", true},
		{"grow$", "grow_cache", false},
		{"^grow$", "grow", true},
		{"^grow$", "grow_grow", false},
		{"g*_c*e", "grow_cache", true},
		{"cache*grow", "grow_cache", false},
		{"a*b$", "a_b_b", true},
		{"^ab*ba$", "aba", false},
		{"^*cache", "grow_cache", true},
		{"*", "x", true},
		{"*", "", false},
		{"lib?", "libc", false},
		{"$LT$", "a$LT", true},
		{"$LT$b", "a$LT$b", true},
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_int_equal(suppression_matches(cases[i].pattern, cases[i].name),
				 cases[i].matches);
}

static void untidy_files_read_like_clean_ones(MAYBE_UNUSED void **state)
{
#define FILE_OF(text) {text, sizeof(text) - 1}
	static const struct {
		const char *text;
		size_t size;
	} files[] = {
		FILE_OF("leak:a b\nleak:{x#1}\xc3\xa9\n"),
		FILE_OF("\xef\xbb\xbfleak:a b\r\nleak:{x#1}\xc3\xa9"),
		FILE_OF("# known\r\r  LEAK : a b \t# why\r\xc2\xa0leak:\t{x#1}\xc3\xa9\xc2\xa0\r"),
		FILE_OF("\xff\xfel\0e\0a\0k\0:\0a\0 "
			"\0b\0\n\0l\0e\0a\0k\0:\0{\0x\0#\0001\0}\0\xe9\0"),
	};

	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		CLEANUP(suppressions_free) struct suppressions list = {0};

		assert_true(suppressions_parse(&list, files[i].text, files[i].size, "file"));
		assert_int_equal(list.patterns.count, 2);
		assert_string_equal(list.patterns.items[0], "a b");
		assert_string_equal(list.patterns.items[1], "{x#1}\xc3\xa9");
	}
}

static void other_lines_are_refused(MAYBE_UNUSED void **state)
{
	static const char *const lines[] = {"grow_cache", "leak:", "leak: # none", "race:x", "{"};
	CLEANUP(suppressions_free) struct suppressions list = {0};

	for (size_t i = 0; i < ARRAY_SIZE(lines); i++)
		assert_false(suppressions_parse(&list, lines[i], strlen(lines[i]), "file"));
}

static void names_lose_only_what_builds_change(MAYBE_UNUSED void **state)
{
	static const char *const cases[][2] = {
		{"grow.isra.0", "grow"},
		{"grow.part.0.constprop.12", "grow"},
		{"grow.cold", "grow"},
		{"grow.llvm.1234567", "grow"},
		{"Cache::grow(int) [clone .constprop.0]", "Cache::grow(int)"},
		{"app::grow::h0123456789abcdef", "app::grow"},
		{"app[3f2a9c81d0e4b765]::grow::<core[c1f1a4ba060b9bfa]::X>",
		 "app::grow::<core::X>"},
		{"JS:*grow /app/a.js:12:3", "JS:grow /app/a.js"},
		{"app.coldStart", "app.coldStart"},
		{"main.part.Load", "main.part.Load"},
		{"f(int (&) [16])", "f(int (&) [16])"},
		{"app::hash", "app::hash"},
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		AUTO_FREE char *name = stable_name(cases[i][0]);

		assert_string_equal(name, cases[i][1]);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(patterns_match_as_leak_sanitizers_do),
		cmocka_unit_test(untidy_files_read_like_clean_ones),
		cmocka_unit_test(other_lines_are_refused),
		cmocka_unit_test(names_lose_only_what_builds_change),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
