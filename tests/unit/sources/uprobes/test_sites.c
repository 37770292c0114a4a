#include "sources/uprobes/sites.h"
#include "unit.h"

#ifdef __x86_64__
// The processor itself says whether the branch is taken.
#define CHECK_CONDITION(code, mnemonic)                                                            \
	for (unsigned int packed = 0; packed < 32; packed++) {                                     \
		uint64_t flags = (packed & 1) | (packed & 2) << 1 | (packed & 12) << 4 |           \
				 (packed & 16) << 7;                                               \
		uint8_t taken;                                                                     \
		__asm__("sub $128, %%rsp; push %1; popf; set" mnemonic                             \
			" %0; lea 128(%%rsp), %%rsp"                                               \
			: "=r"(taken)                                                              \
			: "r"(flags)                                                               \
			: "cc");                                                                   \
		assert_int_equal(table(EXIT_IF_TAKEN, code) >> packed & 1, taken);                 \
		assert_int_equal(table(EXIT_IF_NOT_TAKEN, code) >> packed & 1, !taken);            \
	}
#endif

static uint32_t table(enum exit_when when, int8_t condition)
{
	return site_exit_condition(&(struct exit_placement){.when = when, .condition = condition});
}

static void conditions_match_the_processors(MAYBE_UNUSED void **state)
{
	assert_int_equal(table(EXIT_ALWAYS, -1), UINT32_MAX);
#ifdef __x86_64__
	CHECK_CONDITION(0, "o")
	CHECK_CONDITION(2, "b")
	CHECK_CONDITION(3, "ae")
	CHECK_CONDITION(4, "e")
	CHECK_CONDITION(5, "ne")
	CHECK_CONDITION(6, "be")
	CHECK_CONDITION(7, "a")
	CHECK_CONDITION(8, "s")
	CHECK_CONDITION(10, "p")
	CHECK_CONDITION(12, "l")
	CHECK_CONDITION(14, "le")
	CHECK_CONDITION(15, "g")
#endif
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(conditions_match_the_processors),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
