// The judges of totals by stack, and of resident memory.
#include "sample.h"

static const char heap_source[] = "BEGIN(main); // TRACK: open\n"
				  "// EXPECT: 3 times {\n"
				  "malloc(n++); // EXPECT: alloc a 10..12 at main\n"
				  "// EXPECT: }\n"
				  "free(first); // EXPECT: free a\n"
				  "malloc(100); // EXPECT: alloc b 100 at main\n";

#define SITE(line, numbers) "{'type':'site'," numbers ",'stack':[" OWN("main", line) "]}\n"
#define LOOP_SITE SITE(3, "'count':3,'bytes':33,'leaked_count':2,'leaked_bytes':23")
#define LAST_SITE SITE(6, "'count':1,'bytes':100,'leaked_count':1,'leaked_bytes':100")

static const char *judge_sites(const char *offers, const char *sites)
{
	return verdict(heap_source, "@fixture begin main 5 5", offers, sites);
}

static void totals_are_judged_by_stack(MAYBE_UNUSED void **state)
{
	const char *all = "totals leaks lines", *right = LOOP_SITE LAST_SITE;

	assert_passes(judge_sites(all, right));
	assert_says(judge_sites(all, LOOP_SITE), "wrong totals at main:6");
	assert_says(judge_sites(all, LOOP_SITE LAST_SITE LAST_SITE), "calls=2");
	assert_says(judge_sites(all, spoil(right, ":33", ":34")), "bytes=34");
	assert_says(judge_sites(all, spoil(right, ":23", ":21")), "leaked-bytes=21");
	assert_says(judge_sites(all, spoil(right, "'line':6", "'line':7")), "no such stack");
}

static void exec_leaves_no_leaks(MAYBE_UNUSED void **state)
{
	const char *source = spoil(heap_source, "open", "executes");
	const char *began = "@fixture begin main 5 5";

	assert_passes(verdict(source, began, "totals leaks", SITE(0, "'count':4,'bytes':133")));
	assert_says(verdict(source, began, "totals leaks", LOOP_SITE LAST_SITE), "leaked-blocks=0");
}

static void only_what_is_offered_is_judged(MAYBE_UNUSED void **state)
{
	assert_passes(judge_sites("leaks", SITE(0, "'leaked_count':3,'leaked_bytes':123")));
	assert_says(judge_sites("leaks", SITE(0, "'leaked_count':3,'leaked_bytes':124")), "124");
	assert_passes(judge_sites("totals", SITE(0, "'count':4,'bytes':133")));
}

#define RSS(pid, time, anon)                                                                       \
	"{'type':'rss','pid':" #pid ",'tid':1,'time_ns':" #time ",'anon':" #anon "}\n"

static const char *judge_memory(const char *from, const char *to)
{
	const char *rmap = text("{'type':'rmap','pid':5,'tid':5,'time_ns':15,'member':'anon',"
				"'addr':'0x40000000','pages':%d}\n",
				-(8 << 20) / getpagesize());
	const char *right =
		text("%s%s", RSS(5, 9, 9437184) RSS(5, 15, 65536) RSS(5, 21, 7340032), rmap);

	return verdict("CHECKPOINT();\nCHECKPOINT(); // RMAP: anon -8M\n",
		       "@fixture rss 1 5 10 8388608 0 0\n@fixture rss 2 5 20 0 0 0 1073741824\n",
		       "events rmap-addresses", spoil(right, from, to));
}

static void resident_memory_is_judged_at_each_reading(MAYBE_UNUSED void **state)
{
	assert_passes(judge_memory(":65536", ":1048576"));
	assert_says(judge_memory(":65536", ":1114112"), "wrong anon RSS for pid 5 at line 2");
	assert_says(judge_memory(RSS(5, 9, 9437184), ""), "no rss event");
	assert_says(judge_memory(RSS(5, 15, 65536), RSS(6, 15, 65536)), "wrong anon RSS");
	assert_says(judge_memory(":65536", ":65536,'shared':2097152"), "wrong shared RSS");
	assert_says(judge_memory("'pages':-", "'pages':-1"), "wrong anon rmap");
	assert_says(judge_memory("'member':'anon'", "'member':'file'"), "wrong anon rmap");
	assert_says(judge_memory("'addr':'0x4", "'addr':'0x5"), "wrong rmap addresses");
	assert_says(judge_memory("'addr':'0x40000000',", ""), "wrong rmap addresses");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(totals_are_judged_by_stack),
		cmocka_unit_test(exec_leaves_no_leaks),
		cmocka_unit_test(only_what_is_offered_is_judged),
		cmocka_unit_test(resident_memory_is_judged_at_each_reading),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
