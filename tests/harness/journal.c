#include "harness/journal.h"

static uint64_t number_at(const struct words *words, size_t index)
{
	uint64_t number;

	return index < words->count && text_to_number(words->items[index], &number) ? number : 0;
}

static void parse_entry(struct journal *journal, const char *entry)
{
	const struct words *words = words_split(entry);

	if (text_after(entry, "begin ") && words->count == 4) {
		vec_push(&journal->runs, (struct journal_run){words->items[1], number_at(words, 2),
							      number_at(words, 3)});
	} else if (text_after(entry, "rss ")) {
		struct journal_reading reading = {.line = number_at(words, 1),
						  .pid = number_at(words, 2),
						  .time_ns = number_at(words, 3)};

		for (int member = 0; member < MEMBER_COUNT; member++)
			reading.resident[member] = number_at(words, 4 + member);
		vec_push(&journal->readings, reading);
	} else if (same(entry, "end")) {
		journal->ends++;
	}
	journal->skip = journal->skip ?: text_after(entry, "skip ");
	journal->failure = journal->failure ?: text_after(entry, "failed ");
}

struct journal *journal_parse(const char *output)
{
	struct journal *journal = NEW(struct journal);
	char *rest = text("%s", output);

	for (const char *line; (line = strsep(&rest, "\n"));) {
		const char *entry = text_after(line, "@fixture ");

		if (entry)
			parse_entry(journal, entry);
	}
	return journal;
}
