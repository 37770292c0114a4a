#include "harness/journal.h"

// fixture_say cuts what is longer.
#define LONGEST_ENTRY 240

static uint64_t number_at(const struct words *words, size_t index)
{
	return index < words->count ? strtoull(words->items[index], NULL, 10) : 0;
}

static uint64_t address_at(const struct words *words, size_t index)
{
	return ~number_at(words, index);
}

static struct time_span span_at(const struct words *words, size_t index)
{
	return (struct time_span){number_at(words, index), number_at(words, index + 1)};
}

// An entry that starts with a pid and a tid is about that thread's latest run.
static void parse_about_run(struct journal *journal, const struct words *words, const char *entry)
{
	uint64_t pid = number_at(words, 1), tid = number_at(words, 2);
	struct journal_run *run = NULL;

	for (size_t i = journal->runs.count; !run && i--;)
		if (journal->runs.items[i].pid == pid && journal->runs.items[i].tid == tid)
			run = &journal->runs.items[i];
	if (!run)
		return;
	if (same(words->items[0], "marker")) {
		run->markers[run->markers[MARKER_BEGIN].addr ? MARKER_END : MARKER_BEGIN] =
			(struct journal_marker){address_at(words, 3), span_at(words, 4)};
	} else if (same(words->items[0], "mapped")) {
		vec_push(&run->mapped,
			 (struct address_range){address_at(words, 3), address_at(words, 4)});
	} else if (same(words->items[0], "command")) {
		const char *colon = strchr(entry, ':');

		run->command = text("%s%s", run->command ?: "", colon ? colon + 1 : "");
	} else {
		run->surveyed = span_at(words, 3);
		run->was_childless = number_at(words, 5);
	}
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
		reading.first_changed = number_at(words, 4 + MEMBER_COUNT);
		vec_push(&journal->readings, reading);
	} else if (words->count && text_lists("marker mapped command surveyed", words->items[0])) {
		parse_about_run(journal, words, entry);
	} else if (text_after(entry, "kept ")) {
		vec_push(&journal->kept,
			 (struct journal_pointer){number_at(words, 1), address_at(words, 2)});
	} else if (text_after(entry, "holds ") && words->count == 3) {
		vec_push(&journal->owners,
			 (struct journal_owner){number_at(words, 1), words->items[2]});
	} else if (text_after(entry, "source ") && strlen(entry) < LONGEST_ENTRY) {
		journal->source = text_after(entry, "source ");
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
