#include "sample.h"

static const char source[] =
	"void leaf(void)\n"
	"{\n"
	"	a = malloc(10); // EXPECT: alloc a 10 by malloc at leaf < main\n"
	"	b = malloc(20); // EXPECT: alloc b 20 at leaf < main\n"
	"	free(a); // EXPECT: free a\n"
	"	puts(); // EXPECT: runtime\n"
	"	// EXPECT: 2 times {\n"
	"	b = realloc(b, n++); // EXPECT: realloc b 30..31 from b identical at leaf < main\n"
	"	// EXPECT: }\n"
	"}\n"
	"int main(void)\n"
	"{\n"
	"	BEGIN(main);\n"
	"	leaf();\n"
	"	BEGIN(child); // TRACK(child): parent=main exit=7 open\n"
	"	free(b); // EXPECT(child): free b\n"
	"}\n";
static const char journal[] = "@fixture begin main 5 5\n@fixture end\n@fixture begin child 6 6\n";

#define EVENT(pid, rest) "{'pid':" #pid ",'tid':" #pid ",'time_ns':9,'type':" rest "}\n"
#define STACK(line) "'stack':[" OWN("leaf", line) "," OWN("main", 14) "," ENTRY "]"
#define MARKER(pid, size)                                                                          \
	EVENT(pid, "'alloc','fn':'malloc','addr':'0xf00000','size':" #size)                        \
	EVENT(pid, "'free','fn':'free','addr':'0xf00000'")
#define ALLOC_A EVENT(5, "'alloc','fn':'malloc','addr':'0xa00000','size':10," STACK(3))
#define ALLOC_B EVENT(5, "'alloc','fn':'malloc','addr':'0xb00000','size':20," STACK(4))
#define FREE_A EVENT(5, "'free','fn':'free','addr':'0xa00000'")
#define RUNTIME EVENT(5, "'alloc','fn':'malloc','addr':'0xc00000','size':1024,'stack':[" ENTRY "]")
#define GROW(size)                                                                                 \
	EVENT(5, "'realloc','fn':'realloc','addr':'0xb00000','old_addr':'0xb00000','size':" #size  \
		 "," STACK(8))
#define FORK EVENT(6, "'fork','parent_pid':5")
#define ROOT_EXIT EVENT(5, "'exit','status':0")
#define REUSE EVENT(6, "'alloc','fn':'malloc','addr':'0xc00000','size':1")
#define CHILD_FREE EVENT(6, "'free','fn':'free','addr':'0xb00000'")

static const char right[] = MARKER(5, 77003) ALLOC_A ALLOC_B FREE_A RUNTIME GROW(30) GROW(31)
	MARKER(5, 77005) EVENT(5, "'novel','key':[{'a':1}]") FORK MARKER(6, 77003)
		CHILD_FREE EVENT(6, "'exit','status':7") ROOT_EXIT;

static const char *judge(const char *events)
{
	return verdict(source, journal, "events lines entry children", events);
}

static void right_events_pass(MAYBE_UNUSED void **state)
{
	assert_passes(judge(right));
	assert_passes(judge(spoil(right, RUNTIME, "")));
}

static void each_fault_fails_by_name(MAYBE_UNUSED void **state)
{
	static const struct {
		const char *from, *to, *says;
	} faults[] = {
		{ALLOC_A, "", "wrong size"},
		{GROW(31), "", "an event is missing"},
		{CHILD_FREE, "", "stop early"},
		{ALLOC_B, ALLOC_B ALLOC_B, "wrong kind"},
		{GROW(31), GROW(31) GROW(31), "an extra event"},
		{GROW(31), GROW(30), "wrong size"},
		{FREE_A, FREE_A FREE_A, "not live"},
		{RUNTIME, RUNTIME RUNTIME, "where one is live"},
		{ALLOC_B, RUNTIME ALLOC_B, "wrong size"},
		{RUNTIME, EVENT(5, "'alloc','fn':'malloc','addr':'0xc00000','size':8," STACK(6)),
		 "wrong kind"},
		{"'size':10,", "'size':11,", "wrong size"},
		{ALLOC_A ALLOC_B, ALLOC_B ALLOC_A, "wrong size"},
		{FREE_A, EVENT(5, "'free','fn':'free','addr':'0xb00000'"), "wrong block"},
		{"'malloc','addr':'0xa", "'calloc','addr':'0xa", "wrong function"},
		{"'malloc','addr':'0xb", "'calloc','addr':'0xb", "wrong function"},
		{"'malloc','addr':'0xc", "'banana','addr':'0xc", "no function that does that"},
		{"'size':1024,", "'size':1073741824,", "over 16 MiB"},
		{"'0xc00000','size':1024", "'0xb00008','size':1024", "overlaps"},
		{"'0xc00000','size':1024", "'0x10','size':1024", "no allocator gives"},
		{FORK, FORK FORK, "already exists"},
		{ROOT_EXIT, "", "for the first process"},
		{"9,'type':'realloc'", "8,'type':'realloc'", "time"},
		{OWN("leaf", 3), OWN("other", 3), "wrong stack"},
		{OWN("leaf", 3), OWN("leaf", 2), "wrong stack"},
		{OWN("main", 14), OWN("main", 15), "wrong stack"},
		{OWN("leaf", 3) ",", "", "wrong stack"},
		{OWN("main", 14) ",", "", "wrong stack"},
		{OWN("main", 14), OWN("main", 14) "," OWN("main", 14), "wrong stack"},
		{"'line':3,", "'line':3,'inlined':true,", "wrong stack"},
		{"'libc.so.6'", "'[uprobes]'", "wrong stack"},
		{"," ENTRY, "", "wrong stack"},
		{"'_start'", "'junk'", "_start"},
		{"'size':20,", "'size':20,'truncated':true,", "marked as cut"},
		{"31,'stack':[{", "31,'stack':[{'offset':'0x1',", "reported as two"},
		{"'tid':6,'time_ns':9,'type':'alloc'", "'tid':5,'time_ns':9,'type':'alloc'",
		 "called BEGIN"},
		{FORK, "", "never forked"},
		{"'status':7", "'status':0", "wrong exit"},
		{"'status':7", "'status':null", "actual    none"},
		{MARKER(6, 77003), "", "was not seen"},
		{FREE_A, "{'type':'free',\n", "not a JSON event"},
		{FREE_A, "{'type'}\n", "not a JSON event"},
		{FREE_A, "{'type':'alloc','stack':[1]}\n", "not a JSON event"},
	};

	for (size_t i = 0; i < ARRAY_SIZE(faults); i++)
		assert_says(judge(spoil(right, faults[i].from, faults[i].to)), faults[i].says);
}

static void an_allocation_may_race_with_a_fork(MAYBE_UNUSED void **state)
{
	assert_passes(judge(spoil(right, FORK, FORK REUSE)));
	assert_says(judge(spoil(right, FORK, FORK REUSE REUSE)), "where one is live");
}

static void a_child_that_shares_memory_frees_for_both(MAYBE_UNUSED void **state)
{
	const char *both =
		spoil(right, ROOT_EXIT, EVENT(5, "'free','fn':'free','addr':'0xb00000'") ROOT_EXIT);

	assert_passes(judge(both));
	assert_says(judge(spoil(both, "'fork',", "'fork','shares_memory':true,")), "not live");
}

static void empty_output_fails(MAYBE_UNUSED void **state)
{
	assert_says(judge(""), "reported nothing");
	assert_says(judge(EVENT(5, "'exit','status':0")), "was not seen");
}

static void a_failure_shows_expected_beside_actual(MAYBE_UNUSED void **state)
{
	assert_says(
		judge(spoil(right, "'size':10,", "'size':11,")),
		"expected  alloc a 10 by malloc at leaf:3 < main:14 [sample.c:3]\n"
		"actual    alloc 0xa00000 11 by malloc at leaf (sample.c:3) < main (sample.c:14)");
}

static void a_program_that_strays_is_noticed(MAYBE_UNUSED void **state)
{
	assert_passes(verdict(source, journal, "events", spoil(right, "'exit'", "'other'")));
	assert_says(verdict(source, "", "events", right), "BEGIN(main) 0 times");
	assert_says(verdict(source, spoil(journal, "@fixture end", ""), "events", right), "END()");
	assert_says(verdict(source, "@fixture failed x > 0", "events", right), "x > 0");
}

static void merged_and_unmarked_stacks_fail(MAYBE_UNUSED void **state)
{
	static const char fan[] = "BEGIN(main); // TRACK: open\n"
				  "// EXPECT: 2 times {\n"
				  "// EXPECT: alloc a 8 distinct at fan_* < cut\n"
				  "// EXPECT: }\n";
#define FAN(n)                                                                                     \
	EVENT(5, "'alloc','fn':'malloc','addr':" #n                                                \
		 "00000,'size':8,'truncated':true,'stack':[" OWN("fan_" #n, 1) "]")
	static const char events[] = MARKER(5, 77003) FAN(1) FAN(2);
	static const char began[] = "@fixture begin main 5 5";

	assert_passes(verdict(fan, began, "events lines", events));
	assert_says(verdict(fan, began, "events lines", spoil(events, "fan_2", "fan_1")), "merged");
	assert_says(verdict(fan, began, "events lines", spoil(events, "true", "false")),
		    "not marked");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(right_events_pass),
		cmocka_unit_test(each_fault_fails_by_name),
		cmocka_unit_test(an_allocation_may_race_with_a_fork),
		cmocka_unit_test(a_child_that_shares_memory_frees_for_both),
		cmocka_unit_test(empty_output_fails),
		cmocka_unit_test(a_failure_shows_expected_beside_actual),
		cmocka_unit_test(a_program_that_strays_is_noticed),
		cmocka_unit_test(merged_and_unmarked_stacks_fail),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
