#include "unit.h"
#include "util/quantity.h"

struct example {
	const char *text;
	uint64_t value;
};

static void durations_are_read_as_people_type_them(MAYBE_UNUSED void **state)
{
	static const struct example milliseconds[] = {
		{"90", 90000},         {"90s", 90000},      {"1.5m", 90000},
		{"250ms", 250},        {"1h30m", 5400000},  {"1h 30min", 5400000},
		{"2 Minutes", 120000}, {"1:30", 90000},     {"1:00:01", 3601000},
		{".5", 500},           {" 30S\r\n", 30000}, {"30\xc2\xa0s", 30000},
		{"1e3", 1000000},      {"+2", 2000},        {"0", 0},
		{"1000\xc2\xb5s", 1},
	};
	static const char *const bad[] = {"",    "s",   "-1",   "1x",   "1m1h", "1h30", "1,5",
					  "nan", "inf", "0x10", "1:75", "1:",   "1e30", "1 2"};
	uint64_t ns;

	for (size_t i = 0; i < ARRAY_SIZE(milliseconds); i++) {
		assert_true(duration_parse(milliseconds[i].text, &ns));
		assert_int_equal(ns, milliseconds[i].value * NS_PER_MS);
	}
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_false(duration_parse(bad[i], &ns));
}

static void sizes_are_read_as_people_type_them(MAYBE_UNUSED void **state)
{
	static const struct example good[] = {
		{"4096", 4096},      {"512K", 524288},    {"512kib", 524288}, {"1.5MiB", 1572864},
		{"10 MB", 10000000}, {"1Gi", 1ULL << 30}, {"7 bytes", 7},     {"0", 0},
	};
	static const char *const bad[] = {"",     "K",      "-1K", "1.5",
					  "1,5M", "1MiB 2", "1s",  "9999999T"};
	uint64_t bytes;

	for (size_t i = 0; i < ARRAY_SIZE(good); i++) {
		assert_true(size_parse(good[i].text, &bytes));
		assert_int_equal(bytes, good[i].value);
	}
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_false(size_parse(bad[i], &bytes));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(durations_are_read_as_people_type_them),
		cmocka_unit_test(sizes_are_read_as_people_type_them),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
