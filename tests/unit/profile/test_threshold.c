#include "profile/gate.h"
#include "profile/rounds.h"
#include "unit.h"

static bool trips(const char *text, uint64_t base, uint64_t head)
{
	struct threshold rule;

	assert_true(gate_parse_rule(&rule, text, false));
	return threshold_trips(&rule, base, head);
}

static void each_amount_trips_at_its_exact_value(MAYBE_UNUSED void **state)
{
	static const struct {
		const char *rule;
		uint64_t smallest_growth; // from 1,000
	} cases[] = {
		{"peak>=1MiB", 1048576}, {"peak>1MiB", 1048577},    {"peak>=1M", 1048576},
		{"peak>=1 MB", 1000000}, {"peak>=1.5mib", 1572864}, {" Peak >= 2 k \r\n", 2048},
		{"peak>=+.5KiB", 512},   {"leaked>0", 1},           {"rss>=1GB", 1000000000},
		{"count>=10k", 10000},   {"count>=5%", 50},         {"count>5 %", 51},
		{"temporary>=0.1%", 1},  {"allocated>=100B", 100},  {"mapped>=1t", 1ULL << 40},
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_true(trips(cases[i].rule, 1000, 1000 + cases[i].smallest_growth));
		assert_false(trips(cases[i].rule, 1000, 999 + cases[i].smallest_growth));
		assert_false(trips(cases[i].rule, 1000 + cases[i].smallest_growth, 1000));
	}
}

static void any_growth_from_zero_trips_a_percentage(MAYBE_UNUSED void **state)
{
	assert_true(trips("leaked>=500%", 0, 1));
	assert_false(trips("leaked>=5%", 0, 0));
	assert_false(trips("leaked>0%", 0, 0));
}

static void huge_values_do_not_overflow(MAYBE_UNUSED void **state)
{
	assert_false(trips("peak>=999999999999999999TiB", 0, UINT64_MAX));
	assert_true(trips("peak>=99.999999999%", UINT64_MAX / 2, UINT64_MAX));
}

static void what_is_unclear_is_refused(MAYBE_UNUSED void **state)
{
	static const char *const rules[] = {
		"",
		"peak",
		"peak>",
		"peak=1",
		"peak<1",
		"peak=>1",
		"peak>-1",
		"peak>1,000",
		"peak>1,5MiB",
		"peak>1.2.3",
		"peak>1e6",
		"peak>1 000",
		"peak>1MiBs",
		"peak>1MiB x",
		"peak>3pp",
		"count>1MiB",
		"self>3%",
		"self>3",
		"peek>1",
		"peak>>1",
		"peak>nan",
		"peak>0x10",
		"peak>.",
		"wall>1s",
		"peak>1234567890123456789",
		"peak>1,leaked>0",
	};
	struct threshold rule;

	for (size_t i = 0; i < ARRAY_SIZE(rules); i++)
		assert_false(gate_parse_rule(&rule, rules[i], false));
}

static void times_need_a_unit(MAYBE_UNUSED void **state)
{
	struct threshold rule;

	assert_false(threshold_parse(&rule, "wall>=5", measures, MEASURE_KINDS));
	assert_true(threshold_parse(&rule, "wall>0", measures, MEASURE_KINDS));
	assert_true(threshold_parse(&rule, "user>=1.5ms", measures, MEASURE_KINDS));
	assert_int_equal(rule.subject, MEASURE_USER);
	assert_true(threshold_trips(&rule, 0, 1500000));
	assert_false(threshold_trips(&rule, 0, 1499999));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_amount_trips_at_its_exact_value),
		cmocka_unit_test(any_growth_from_zero_trips_a_percentage),
		cmocka_unit_test(huge_values_do_not_overflow),
		cmocka_unit_test(what_is_unclear_is_refused),
		cmocka_unit_test(times_need_a_unit),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
