#include "harness/result.h"

#include "harness/options.h"

static const struct {
	const char *name, *shout, *junit_element;
} outcomes[OUTCOME_COUNT] = {
	{"pass", "PASS", NULL},      {"fail", "FAIL", "failure"},   {"broken", "BROKEN", "error"},
	{"skip", "SKIP", "skipped"}, {"xfail", "XFAIL", "skipped"}, {"xpass", "XPASS", "failure"},
};

struct result result_missing(const char *why)
{
	return options.strict ? RESULT(BROKEN, why) : RESULT(SKIP, why);
}

struct result result_expecting(struct result result, const char *xfail_reason)
{
	if (xfail_reason && result.outcome == OUTCOME_FAIL)
		return RESULT(XFAIL, xfail_reason);
	if (xfail_reason && result.outcome == OUTCOME_PASS)
		return RESULT(XPASS, text("passed, though expected to fail: %s", xfail_reason));
	return result;
}

bool outcome_is_bad(enum outcome outcome)
{
	return outcome == OUTCOME_FAIL || outcome == OUTCOME_BROKEN || outcome == OUTCOME_XPASS;
}

static const char *repeat_command(const struct test *test)
{
	const char *path = test->fixture->source.path;
	struct words *command = NEW(struct words);

	words_add_all(command, &options.repeat);
	if (text_after(path, options.fixtures))
		words_add(command, test->name);
	else
		words_add_all(command, WORDS("--allocator", setup_name(test->setup), "--variant",
					     test->build->name, path));
	return words_quoted(command);
}

// Details quote the output of programs, which must not drive the terminal.
static void put_indented(FILE *out, const char *detail)
{
	for (const char *c = detail; *c; c++) {
		if (*c == '\n')
			fputs(c[1] ? "\n    " : "", out);
		else
			fputc((unsigned char)*c < ' ' && *c != '\t' ? '?' : *c, out);
	}
}

// With a table on stdout, progress goes to stderr.
static FILE *progress(void)
{
	return options.table ? stderr : stdout;
}

void result_print(const struct test *test, const struct result *result)
{
	bool bad = outcome_is_bad(result->outcome);
	FILE *out = progress();

	fprintf(out, "%-6s %s (%.1f s)", outcomes[result->outcome].shout, test->name,
		result->seconds);
	if (*result->detail) {
		fputs(bad ? "\n    " : ": ", out);
		put_indented(out, result->detail);
	}
	if (bad && !options.compile)
		fprintf(out, "\n    repeat    %s", repeat_command(test));
	fputc('\n', out);
	fflush(out);
}

static void count_outcomes(const struct tests *tests, const struct result *results,
			   size_t counts[OUTCOME_COUNT])
{
	for (size_t i = 0; i < tests->count; i++)
		counts[results[i].outcome]++;
}

void results_summarise(const struct tests *tests, const struct result *results)
{
	size_t counts[OUTCOME_COUNT] = {0};

	count_outcomes(tests, results, counts);
	fprintf(progress(), "%zu tests", tests->count);
	for (int outcome = 0; outcome < OUTCOME_COUNT; outcome++)
		fprintf(progress(), "%s %zu %s", outcome ? "," : ":", counts[outcome],
			outcomes[outcome].name);
	fputc('\n', progress());
}

// Logs may hold any bytes, and XML may not, so everything but ASCII text becomes '?'.
static void put_xml(FILE *out, const char *before, const char *value, size_t length)
{
	fputs(before, out);
	for (const char *c = value; *c && length; c++, length--) {
		if (strchr("<>&\"'", *c))
			fprintf(out, "&#%d;", *c);
		else
			fputc((*c >= ' ' && *c <= '~') || *c == '\n' ? *c : '?', out);
	}
}

static void put_case(FILE *out, const struct test *test, const struct result *result)
{
	const char *element = outcomes[result->outcome].junit_element;

	put_xml(out, "  <testcase classname=\"", test->fixture->suite, SIZE_MAX);
	put_xml(out, "\" name=\"", test->name, SIZE_MAX);
	fprintf(out, "\" time=\"%.3f\">", result->seconds);
	if (element) {
		fprintf(out, "<%s type=\"%s\"", element, outcomes[result->outcome].name);
		put_xml(out, " message=\"", result->detail, strcspn(result->detail, "\n"));
		put_xml(out, "\">", result->detail, SIZE_MAX);
		if (outcome_is_bad(result->outcome))
			put_xml(out, "\nrepeat    ", repeat_command(test), SIZE_MAX);
		fprintf(out, "</%s>", element);
	}
	fputs("</testcase>\n", out);
}

void results_write_junit(FILE *out, const struct tests *tests, const struct result *results)
{
	size_t counts[OUTCOME_COUNT] = {0};

	count_outcomes(tests, results, counts);
	put_xml(out, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuite name=\"",
		options.tracker, SIZE_MAX);
	fprintf(out, "\" tests=\"%zu\" failures=\"%zu\" errors=\"%zu\" skipped=\"%zu\">\n",
		tests->count, counts[OUTCOME_FAIL] + counts[OUTCOME_XPASS], counts[OUTCOME_BROKEN],
		counts[OUTCOME_SKIP] + counts[OUTCOME_XFAIL]);
	for (size_t i = 0; i < tests->count; i++)
		put_case(out, &tests->items[i], &results[i]);
	fputs("</testsuite>\n", out);
}
