#include "sample.h"

const char *verdict(const char *source, const char *journal, const char *offers, const char *events)
{
	const struct fixture *fixture = fixture_parse("/src/sample.c", source);
	AUTO_FCLOSE FILE *stream = tmpfile();
	struct trial *trial = NEW(struct trial);

	if (!fixture || !stream)
		abort();
	*trial = (struct trial){
		.fixture = fixture,
		.journal = journal_parse(journal),
		.span = {0, NS_PER_SECOND},
		.offers = offers,
		.rules = {"sample.c", &fixture->own_functions, text_lists(offers, "lines"),
			  text_lists(offers, "entry")},
		.regions = directive_lists(&fixture->requires, "regions"),
		.rss_tolerance = 1 << 20,
	};
	for (const char *c = events; *c; c++)
		fputc(*c == '\'' ? '"' : *c, stream);
	assert_int_equal(fseek(stream, 0, SEEK_SET), 0);
	return judge_journal(trial) ?: judge_stream(trial, stream);
}

const char *spoil(const char *events, const char *from, const char *to)
{
	assert_non_null(strstr(events, from));
	return text_replace(events, from, to);
}

void assert_says(const char *fault, const char *expected)
{
	if (!fault || !strstr(fault, expected))
		fail_msg("expected '%s', but the verdict was: %s", expected, fault ?: "pass");
}

void assert_passes(const char *fault)
{
	if (fault)
		fail_msg("%s", fault);
}
