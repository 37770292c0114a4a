#include "unit.h"
#include "views/amount.h"
#include "views/text.h"

#define BAD "\xef\xbf\xbd"

static void each_syntax_escapes_what_would_break_it(MAYBE_UNUSED void **state)
{
	static const struct {
		enum text_syntax syntax;
		const char *text, *expected;
	} cases[] = {
		{TEXT_PLAIN, "\033[2J\n\x7f<é>", "\\x1b[2J\\x0a\\x7f<é>"},
		{TEXT_PLAIN, "\xc2\x9b\xe2\x80\xa8", "\\x9b\\u2028"},
		{TEXT_PLAIN, "\xff|\xc0\x80|\xed\xa0\x80|\xe2\x82",
		 BAD "|" BAD BAD "|" BAD BAD BAD "|" BAD BAD},
		{TEXT_PLAIN, "\xf0\x9f\x94\xa5", "\xf0\x9f\x94\xa5"},
		{TEXT_FOLDED, "[u8; 4]", "[u8: 4]"},
		{TEXT_JSON, "\"\\\n<", "\\\"\\\\\\u000a<"},
		{TEXT_SCRIPT_JSON, "</script>", "\\u003c/script\\u003e"},
		{TEXT_XML, "<&\"\1\xef\xbf\xbf", "&#60;&#38;&#34;\\x01" BAD BAD BAD},
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		AUTO_FREE char *text = text_escaped(cases[i].text, cases[i].syntax);

		assert_string_equal(text, cases[i].expected);
	}
}

static void command_lines_are_quoted_for_a_shell(MAYBE_UNUSED void **state)
{
	static const char argv[] = "./a\0--n=1\0\0it's\n\t$x";
	AUTO_FREE char *line = text_command_line(argv, sizeof(argv));

	assert_string_equal(line, "./a --n=1 '' 'it'\\''s $x'");
}

static void amounts_have_three_digits_and_a_unit(MAYBE_UNUSED void **state)
{
	assert_string_equal(BYTES(1023), "1023 B");
	assert_string_equal(BYTES(1536), "1.50 KiB");
	assert_string_equal(BYTES((1 << 20) - 1), "1.00 MiB");
	assert_string_equal(BYTES(UINT64_MAX), "16.0 EiB");
	assert_string_equal(COUNT(1000005), "1,000,005");
	assert_string_equal(DURATION(20 * NS_PER_MS), "20.0 ms");
	assert_string_equal(DURATION(7200 * NS_PER_SECOND), "2.00 h");
	assert_string_equal(amount_change(3072, 1024, UNIT_BYTES).text, "-2.00 KiB");
	assert_string_equal(amount_relative_change(8, 9).text, "+12.5%");
	assert_string_equal(amount_of(2, "process").text, "2 processes");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_syntax_escapes_what_would_break_it),
		cmocka_unit_test(command_lines_are_quoted_for_a_shell),
		cmocka_unit_test(amounts_have_three_digits_and_a_unit),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
