#include "harness/tables.h"

#include "harness/options.h"
#include "harness/tracker.h"

static struct words *print_header(const struct tests *tests, const char *left, const char *right)
{
	struct words *suites = NEW(struct words);

	vec_for_each (test, tests)
		if (!directive_lists(suites, test->fixture->suite))
			words_add(suites, test->fixture->suite);
	printf("| %s | %s |", left, right);
	vec_for_each (suite, suites)
		printf(" %s |", *suite);
	printf("\n|---|---|");
	for (size_t i = 0; i < suites->count; i++)
		printf("--:|");
	putchar('\n');
	return suites;
}

// The first sentence of the comment that opens the file.
static const char *summary_of(const struct fixture *fixture)
{
	const char *summary = "";

	vec_for_each (line, &fixture->source.lines) {
		const char *stop = strstr(text("%s ", line->comment), ". ");

		summary = text("%s %s", summary, line->comment);
		if (stop || !*line->comment)
			break;
	}
	const char *stop = strstr(summary, ". ");
	summary = stop ? text("%.*s", (int)(stop + 1 - summary), summary) : summary;
	return text_replace(text_replace(text_replace(summary, "|", "\\|"), "<", "&lt;"), "*",
			    "\\*");
}

static void print_fixtures(const struct tests *tests)
{
	puts("\n## Fixtures\n\n| fixture | tests | what it shows |\n|---|--:|---|");
	for (size_t i = 0, next; i < tests->count; i = next) {
		const struct fixture *fixture = tests->items[i].fixture;

		next = i;
		while (next < tests->count && tests->items[next].fixture == fixture)
			next++;
		printf("| `%s` | %zu |%s |\n", fixture->name, next - i, summary_of(fixture));
	}
}

void table_coverage(const struct tests *tests)
{
	printf("# What the suite covers\n\n"
	       "The suite has %zu tests. Each is one fixture, with one allocator and "
	       "linking, from one compiler.\n\n",
	       tests->count);
	const struct words *suites = print_header(tests, "allocator", "linking");

	for (const struct setup *setup = setups; setup < setups + setup_count; setup++) {
		printf("| %s | %s |", setup->allocator, setup->linking);
		vec_for_each (suite, suites) {
			size_t count = 0;

			vec_for_each (test, tests)
				count += test->setup == setup && same(test->fixture->suite, *suite);
			printf(" %s |", count ? text("%zu", count) : "");
		}
		putchar('\n');
	}
	print_fixtures(tests);
}

static void print_score(const struct tests *tests, const struct result *results, const char *suite)
{
	size_t right = 0, wrong = 0, not_offered = 0, not_run = 0;

	for (size_t i = 0; i < tests->count; i++) {
		enum outcome outcome = results[i].outcome;

		if (!same(tests->items[i].fixture->suite, suite))
			continue;
		if (outcome == OUTCOME_PASS || outcome == OUTCOME_XPASS)
			right++;
		else if (outcome == OUTCOME_FAIL || outcome == OUTCOME_XFAIL)
			wrong++;
		else if (text_after(results[i].detail, NOT_OFFERED))
			not_offered++;
		else
			not_run++;
	}
	printf(" %zu / %zu / %zu%s |", right, wrong, not_offered,
	       not_run ? text(" (%zu not run)", not_run) : "");
}

void table_score(const struct tests *tests, const struct result *results)
{
	const struct words *suites = print_header(tests, "tracker", "version");
	bool one_engine = !tracker.adapter && !same(options.engine, "auto");

	printf("| %s%s | %s |", path_name(options.tracker),
	       one_engine ? text(" (%s)", options.engine) : "",
	       text_replace(tracker_version(), "|", "\\|"));
	vec_for_each (suite, suites)
		print_score(tests, results, *suite);
	putchar('\n');
}
