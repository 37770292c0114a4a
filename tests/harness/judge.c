#include "harness/judge.h"

#include <inttypes.h>

const char *mismatch(const char *what, const char *expected, const char *actual)
{
	return text("%s\nexpected  %s\nactual    %s", what, expected, actual);
}

static bool was_read(const struct journal *journal, int line)
{
	vec_for_each (reading, &journal->readings)
		if (reading->line == (uint64_t)line)
			return true;
	return false;
}

const char *judge_journal(const struct trial *trial)
{
	const struct journal *journal = trial->journal;
	size_t ends = 0;

	if (journal->failure)
		return text("the program's own check failed: %s", journal->failure);
	vec_for_each (entry, &trial->fixture->tracks) {
		const struct track *track = *entry;
		uint64_t runs = 0;

		vec_for_each (run, &journal->runs)
			runs += same(run->track, track->name);
		if (runs != track->runs[trial->scale])
			return text("the program reached BEGIN(%s) %" PRIu64 " times, not %" PRIu64,
				    track->name, runs, track->runs[trial->scale]);
		ends += track->open ? 0 : runs;
	}
	if (ends != journal->ends)
		return text("the program reached END() %zu times, not %zu", journal->ends, ends);
	vec_for_each (checkpoint, &trial->fixture->checkpoints)
		if (!was_read(journal, checkpoint->line))
			return text("the program did not reach line %d", checkpoint->line);
	return NULL;
}

bool judged_by_site(const struct trial *trial)
{
	return !text_lists(trial->offers, "events") || trial->precision.sample_bytes ||
	       directive_lists(&trial->fixture->requires, "leak-check");
}

const char *judge_report(const struct trial *trial, const char *report)
{
	const struct words *lines = event_lines_of_report(report);
	struct sites *sites = sites_new(trial);

	if (!lines)
		return "the report is not JSON with a list of sites";
	vec_for_each (line, lines) {
		struct event event;

		if (!event_parse(text("%s", *line), strlen(*line), &event))
			return text("cannot read this site of the report: %s", *line);
		const char *fault = sites_take(sites, &event);
		if (fault)
			return fault;
	}
	return sites_finish(sites);
}

struct judge judge_new(const struct trial *trial)
{
	struct judge judge = {.residency = residency_new(trial), .modules = modules_new(trial)};

	if (judged_by_site(trial)) {
		judge.sites = sites_new(trial);
	} else {
		judge.sequence = sequence_new(trial);
		judge.soundness = soundness_new(trial);
	}
	return judge;
}

const char *judge_take(const struct judge *judge, const struct event *event)
{
	residency_take(judge->residency, event);
	if (judge->sites)
		return sites_take(judge->sites, event) ?: modules_take(judge->modules, event);

	const char *fault = sequence_take(judge->sequence, event);

	return fault ?: soundness_take(judge->soundness, event) ?: modules_take(judge->modules, event);
}

const char *judge_finish(const struct judge *judge)
{
	const char *fault = judge->sites ? sites_finish(judge->sites)
					 : sequence_finish(judge->sequence) ?: soundness_finish(judge->soundness);

	return fault ?: residency_finish(judge->residency);
}

const char *judge_stream(const struct trial *trial, FILE *stream)
{
	struct judge judge = judge_new(trial);
	AUTO_FREE char *line = NULL;
	size_t capacity = 0, count = 0;

	for (ssize_t length; (length = getline(&line, &capacity, stream)) > 0;) {
		struct event event;

		count++;
		if (!event_parse(line, length, &event))
			return text("line %zu from the adapter is not a JSON event", count);
		const char *fault = judge_take(&judge, &event);
		if (fault)
			return fault;
	}
	// Where the fixture loses nothing, a leak checker rightly has nothing to say.
	if (!count && !directive_lists(&trial->fixture->requires, "leak-check"))
		return "the tracker reported nothing";
	return judge_finish(&judge);
}
