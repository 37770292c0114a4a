// memtrack-conform: runs the fixtures under a heap tracker, and checks what the tracker reports.
// docs/reference/suite.md is its manual.
#include <errno.h>

#include "harness/bundle.h"
#include "harness/compile.h"
#include "harness/options.h"
#include "harness/pool.h"
#include "harness/run.h"
#include "harness/tables.h"
#include "harness/tracker.h"
#include "util/log.h"

enum {
	EXIT_PASSED,
	EXIT_FAILED,
	EXIT_USAGE
};

static int exit_status(const struct tests *tests, const struct result *results)
{
	for (size_t i = 0; i < tests->count; i++)
		if (outcome_is_bad(results[i].outcome))
			return EXIT_FAILED;
	return EXIT_PASSED;
}

static int list(const struct tests *tests)
{
	vec_for_each (test, tests) {
		if (test_lacks(test, tracker.offers))
			continue;
		fputs(test->name, stdout);
		if (options.list_files && test->setup->library)
			printf(" %s", test->setup->library);
		vec_for_each (helper, &test->fixture->helpers) {
			const struct words *words = words_split(*helper);
			const struct setup *setup =
				words->count > 1 ? setup_named(words->items[1]) : NULL;

			if (options.list_files && setup && setup->library)
				printf(" %s", setup->library);
		}
		putchar('\n');
	}
	return EXIT_PASSED;
}

static int compile(const struct tests *selected)
{
	// With every shard's sources, a run of the bundle divides the tests in the same way.
	const char *fault = bundle_add_sources(selected);
	const struct tests *tests = tests_shard(selected);

	if (fault) {
		log_error("%s; give --compile a folder that you can write to", fault);
		return EXIT_USAGE;
	}
	const struct result *results = pool_run(tests, compile_test);
	results_summarise(tests, results);
	return exit_status(tests, results);
}

static int cannot_write_junit(void)
{
	log_error("cannot write %s: %s; give --junit another path", options.junit, strerror(errno));
	return EXIT_USAGE;
}

static bool all_skipped(const struct tests *tests, const struct result *results)
{
	for (size_t i = 0; i < tests->count; i++)
		if (results[i].outcome != OUTCOME_SKIP)
			return false;
	return tests->count;
}

static int run(const struct tests *tests)
{
	AUTO_FCLOSE FILE *junit = options.junit ? fopen(options.junit, "we") : NULL;

	if (options.junit && !junit)
		return cannot_write_junit();
	const struct result *results = pool_run(tests, run_test);
	results_summarise(tests, results);
	if (options.table)
		table_score(tests, results);
	if (junit) {
		results_write_junit(junit, tests, results);
		if (fflush(junit) != 0 || ferror(junit))
			return cannot_write_junit();
	}
	// An adapter has the say over what is skipped, so skipping everything must not be a
	// success.
	if (tracker.adapter && all_skipped(tests, results)) {
		log_error("every test was skipped, so %s was not tested; each SKIP line says why",
			  options.tracker);
		return EXIT_FAILED;
	}
	return exit_status(tests, results);
}

int main(int argc, char **argv)
{
	options_parse(argc, argv);
	if (!tracker_open())
		return EXIT_USAGE;

	const struct tests *selected = tests_select();
	if (!selected)
		return EXIT_USAGE;
	const struct tests *tests = tests_shard(selected);
	if (options.table && same(options.table, "coverage")) {
		table_coverage(tests);
		return EXIT_PASSED;
	}
	if (options.compile)
		return compile(selected);
	return options.list || options.list_files ? list(tests) : run(tests);
}
