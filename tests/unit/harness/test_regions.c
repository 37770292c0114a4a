#include "sample.h"

static const char source[] = "// REQUIRES: regions\n"
			     "int main(void)\n"
			     "{\n"
			     "	BEGIN(main);\n"
			     "	a = malloc(10); // EXPECT: alloc a 10 at main\n"
			     "}\n";

#define EVENT(rest) "{'pid':5,'tid':5,'time_ns':9,'type':" rest "}\n"
#define ALLOC(address, size)                                                                       \
	EVENT("'alloc','fn':'malloc','addr':'" #address "','size':" #size                          \
	      ",'stack':[" OWN("main", 5) "]")
#define MARKER(size) EVENT("'alloc','fn':'malloc','addr':'0xf00000','size':" #size) FREE(0xf00000)
#define FREE(address) EVENT("'free','fn':'free','addr':'" #address "'")
#define START EVENT("'region','name':'main','edge':'start'")
#define STOP EVENT("'region','name':'main','edge':'stop'")

static const char right[] =
	START MARKER(77003) FREE(0xe00000) ALLOC(0xa00000, 10) MARKER(77005) STOP;

static const char *judge(const char *events)
{
	return verdict(source, "@fixture begin main 5 5\n@fixture end\n", "events", events);
}

static void only_frees_may_concern_what_is_outside_a_region(MAYBE_UNUSED void **state)
{
	assert_passes(judge(right));
	assert_passes(judge(spoil(right, STOP, STOP FREE(0xa00000))));
	assert_says(judge(spoil(right, START, ALLOC(0xe00000, 1) START)), "outside any region");
	assert_says(judge(spoil(right, STOP, STOP ALLOC(0xb00000, 1))), "outside any region");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_frees_may_concern_what_is_outside_a_region),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
