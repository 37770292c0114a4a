// The tables here are written by hand, from the descriptions in CPython's Objects/lnotab_notes.txt
// and InternalDocs/code_objects.md.
#include <string.h>

#include "binary/python/lines.h"
#include "unit.h"

enum {
	FIRST_LINE = 100
};

struct example {
	uint32_t position, line;
};

static void assert_lines(enum line_format format, const uint8_t *bytes, size_t size,
			 const struct example *examples, size_t count)
{
	line_table table = {0};

	lines_decode(&table, format, bytes, size, FIRST_LINE);
	for (size_t i = 0; i < count; i++)
		assert_int_equal(lines_find(&table, examples[i].position), examples[i].line);
	vec_free(&table);
}

static void in_3_9_a_pair_says_where_a_line_starts(MAYBE_UNUSED void **state)
{
	// Line 101 at byte 0 and 103 at 6; 303 at 306, which takes three pairs; 302 at 310.
	static const uint8_t bytes[] = {0, 1, 6, 2, 255, 0, 45, 127, 0, 73, 4, 255};
	static const struct example examples[] = {{0, 101},   {2, 101},   {3, 103},   {152, 103},
						  {153, 303}, {154, 303}, {155, 302}, {9999, 302}};

	assert_lines(LINES_3_9, bytes, sizeof(bytes), examples, ARRAY_SIZE(examples));
	assert_lines(LINES_3_9, bytes, 0, &(struct example){5, FIRST_LINE}, 1);
}

static void in_3_10_a_pair_says_how_long_a_line_lasts(MAYBE_UNUSED void **state)
{
	// 6 bytes of line 101, 4 of none, 300 of 102; 2 of 302, which takes two pairs; 2 of 300.
	static const uint8_t bytes[] = {6, 1, 4, 128, 254, 1, 46, 0, 0, 127, 2, 73, 2, 254};
	static const struct example examples[] = {{0, 101}, {2, 101},   {3, 0},     {4, 0},
						  {5, 102}, {154, 102}, {155, 302}, {156, 300}};

	assert_lines(LINES_3_10, bytes, sizeof(bytes), examples, ARRAY_SIZE(examples));
}

#define ENTRY(kind, instructions) (128 | (kind) << 3 | ((instructions) - 1))

static void from_3_11_each_kind_of_entry_is_read(MAYBE_UNUSED void **state)
{
	// clang-format off
	static const uint8_t bytes[] = {
		ENTRY(3, 2), 0x15,                   // the same line
		ENTRY(12, 8), 4, 9,                  // two lines on
		ENTRY(15, 1),                        // no line
		ENTRY(10, 1), 0, 1,                  // the same line as before that
		ENTRY(14, 3), 64 | 16, 6, 1, 5, 9,   // 200 lines on: 400 is 16 + 6 * 64
		ENTRY(13, 1), 7,                     // three lines back
	};
	// clang-format on
	static const struct example examples[] = {{0, 100},  {1, 100},  {2, 102},
						  {9, 102},  {10, 0},   {11, 102},
						  {12, 302}, {14, 302}, {15, 299}};

	assert_lines(LINES_3_11, bytes, sizeof(bytes), examples, ARRAY_SIZE(examples));
}

// The copy has no byte to spare, so that the sanitizers see any read past its end.
static void a_table_that_is_cut_short_keeps_its_first_line(MAYBE_UNUSED void **state)
{
	static const uint8_t bytes[] = {ENTRY(11, 1), 0,   1,   ENTRY(14, 1), 127,
					127,          127, 127, 127,          127};

	for (size_t size = 1; size <= sizeof(bytes); size++) {
		AUTO_FREE uint8_t *copy = memcpy(xmalloc(size), bytes, size);

		assert_lines(LINES_3_11, copy, size, &(struct example){0, 101}, 1);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(in_3_9_a_pair_says_where_a_line_starts),
		cmocka_unit_test(in_3_10_a_pair_says_how_long_a_line_lasts),
		cmocka_unit_test(from_3_11_each_kind_of_entry_is_read),
		cmocka_unit_test(a_table_that_is_cut_short_keeps_its_first_line),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
