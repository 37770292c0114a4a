#include "sample.h"

static const char source[] = "// REQUIRES: regions\n"
			     "int main(void)\n"
			     "{\n"
			     "	BEGIN(main);\n"
			     "	a = malloc(10); // EXPECT: alloc a 10 at main\n"
			     "}\n";

#define EVENT(rest) "{'pid':5,'tid':5,'time_ns':9,'type':" rest "}\n"
#define ALLOC(address, size)                                                                       \
	EVENT("'alloc','addr':'" #address "','size':" #size ",'stack':[" OWN("main", 5) "]")
#define FREE(address) EVENT("'free','addr':'" #address "'")
#define START EVENT("'region','name':'a','edge':'start'")
#define STOP EVENT("'region','name':'a','edge':'stop'")

static const char right[] =
	START ALLOC(0xf0, 77003) FREE(0xf0) FREE(0xe0) ALLOC(0xa0, 10) ALLOC(0xf0, 77005) STOP;

static const char *judge(const char *events)
{
	return verdict(source, "@fixture begin main 5 5\n@fixture end\n", "events", events);
}

static void only_frees_may_concern_what_is_outside_a_region(MAYBE_UNUSED void **state)
{
	assert_passes(judge(right));
	assert_passes(judge(spoil(right, STOP, STOP FREE(0xa0))));
	assert_says(judge(spoil(right, START, ALLOC(0xe0, 1) START)), "outside any region");
	assert_says(judge(spoil(right, STOP, STOP ALLOC(0xb0, 1))), "outside any region");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_frees_may_concern_what_is_outside_a_region),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
