// memtrack-conform: runs the fixtures under a heap tracker, and checks what the tracker reports.
// docs/suite.md is its manual.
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

static int exit_status(const struct cells *cells, const struct result *results)
{
	for (size_t i = 0; i < cells->count; i++)
		if (outcome_is_bad(results[i].outcome))
			return EXIT_FAILED;
	return EXIT_PASSED;
}

static int list(const struct cells *cells)
{
	vec_for_each (cell, cells) {
		if (cell_lacks(cell, tracker.offers))
			continue;
		fputs(cell->name, stdout);
		if (options.list_files && cell->setup->library)
			printf(" %s", cell->setup->library);
		vec_for_each (helper, &cell->fixture->helpers) {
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

static int compile(const struct cells *selected)
{
	// With every shard's sources, a run of the bundle divides the cells in the same way.
	const char *fault = bundle_add_sources(selected);
	const struct cells *cells = cells_shard(selected);

	if (fault) {
		log_error("%s; give --compile a folder that you can write to", fault);
		return EXIT_USAGE;
	}
	const struct result *results = pool_run(cells, compile_cell);
	results_summarise(cells, results);
	return exit_status(cells, results);
}

static int cannot_write_junit(void)
{
	log_error("cannot write %s: %s; give --junit another path", options.junit, strerror(errno));
	return EXIT_USAGE;
}

static int run(const struct cells *cells)
{
	AUTO_FCLOSE FILE *junit = options.junit ? fopen(options.junit, "we") : NULL;

	if (options.junit && !junit)
		return cannot_write_junit();
	const struct result *results = pool_run(cells, run_cell);
	results_summarise(cells, results);
	if (options.table)
		table_score(cells, results);
	if (junit) {
		results_write_junit(junit, cells, results);
		if (fflush(junit) != 0 || ferror(junit))
			return cannot_write_junit();
	}
	return exit_status(cells, results);
}

int main(int argc, char **argv)
{
	options_parse(argc, argv);
	if (!tracker_open())
		return EXIT_USAGE;

	const struct cells *selected = cells_select();
	if (!selected)
		return EXIT_USAGE;
	const struct cells *cells = cells_shard(selected);
	if (options.table && same(options.table, "coverage")) {
		table_coverage(cells);
		return EXIT_PASSED;
	}
	if (options.compile)
		return compile(selected);
	return options.list || options.list_files ? list(cells) : run(cells);
}
