// Compares a tracker's RSS events with the readings that the program took itself.
#include <inttypes.h>

#include "harness/judge.h"

// What the tracker had said about the process when a reading was taken.
struct tracked {
	bool seen;
	uint64_t time_ns;
	uint64_t resident[MEMBER_COUNT];
	int64_t rmap_pages[MEMBER_COUNT];
	uint64_t page_numbers; // the sum of those that were mapped, less those that were unmapped
};

struct residency {
	const struct trial *trial;
	struct tracked *tracked; // for each reading
};

struct residency *residency_new(const struct trial *trial)
{
	struct residency *residency = NEW(struct residency);

	residency->trial = trial;
	residency->tracked =
		forever(xcalloc(trial->journal->readings.count, sizeof(struct tracked)));
	return residency;
}

// The sum of the numbers of `pages` pages from an address on. It is negative if `pages` is.
static uint64_t sum_page_numbers(uint64_t addr, int64_t pages)
{
	return (uint64_t)pages * (addr / getpagesize()) +
	       (uint64_t)(pages * (llabs(pages) - 1) / 2);
}

void residency_take(struct residency *residency, const struct event *event)
{
	const struct journal *journal = residency->trial->journal;

	if (event->type != EVENT_RSS && event->type != EVENT_RMAP)
		return;
	vec_for_each (reading, &journal->readings) {
		struct tracked *tracked = &residency->tracked[reading - journal->readings.items];

		if (reading->pid != event->pid || reading->time_ns < event->time_ns)
			continue;
		if (event->type == EVENT_RSS && event->time_ns >= tracked->time_ns) {
			tracked->seen = true;
			tracked->time_ns = event->time_ns;
			memcpy(tracked->resident, event->resident, sizeof(tracked->resident));
		}
		tracked->page_numbers += sum_page_numbers(event->addr, (int64_t)event->pages);
		for (int member = 0; event->type == EVENT_RMAP && member < MEMBER_COUNT; member++)
			if (same(event->member, member_names[member]))
				tracked->rmap_pages[member] += (int64_t)event->pages;
	}
}

static const char *compare_rss(const struct journal_reading *reading, const struct tracked *tracked,
			       uint64_t tolerance)
{
	for (int member = 0; member < MEMBER_COUNT; member++) {
		uint64_t expected = reading->resident[member], actual = tracked->resident[member];

		if (tracked->seen && MAX(expected, actual) - MIN(expected, actual) <= tolerance)
			continue;
		return mismatch(
			text("wrong %s RSS for pid %" PRIu64 " at line %" PRIu64,
			     member_names[member], reading->pid, reading->line),
			text("%" PRIu64 " KiB, within %" PRIu64, expected >> 10, tolerance >> 10),
			tracked->seen ? text("%" PRIu64 " KiB", actual >> 10) : "no rss event");
	}
	return NULL;
}

static const char *compare_rmap(const struct checkpoint *checkpoint, const struct tracked *before,
				const struct tracked *after)
{
	for (int member = 0; member < MEMBER_COUNT; member++) {
		int64_t expected = checkpoint->change[member] / getpagesize();
		int64_t actual = after->rmap_pages[member] - before->rmap_pages[member];

		if (expected != actual)
			return mismatch(text("wrong %s rmap change at line %d",
					     member_names[member], checkpoint->line),
					text("%+" PRId64 " pages", expected),
					text("%+" PRId64 " pages", actual));
	}
	return NULL;
}

static const char *compare_addresses(const struct journal_reading *reading,
				     const struct tracked *before, const struct tracked *after)
{
	int64_t pages = 0;

	for (int member = 0; member < MEMBER_COUNT; member++)
		pages += after->rmap_pages[member] - before->rmap_pages[member];
	if (!reading->first_changed || after->page_numbers - before->page_numbers ==
					       sum_page_numbers(reading->first_changed, pages))
		return NULL;
	return text("wrong rmap addresses at line %" PRIu64
		    ": they are not the %lld pages from %#" PRIx64,
		    reading->line, llabs(pages), reading->first_changed);
}

const char *residency_finish(const struct residency *residency)
{
	const struct trial *trial = residency->trial;
	const char *fault = NULL;

	for (size_t i = 0; !fault && i < trial->journal->readings.count; i++) {
		const struct journal_reading *reading = &trial->journal->readings.items[i];
		const struct tracked *tracked = &residency->tracked[i];

		fault = compare_rss(reading, tracked, trial->rss_tolerance);
		vec_for_each (checkpoint, &trial->fixture->checkpoints)
			if (!fault && i && checkpoint->rmap &&
			    (uint64_t)checkpoint->line == reading->line)
				fault = compare_rmap(checkpoint, tracked - 1, tracked);
		if (!fault && i && text_lists(trial->offers, "rmap-addresses"))
			fault = compare_addresses(reading, tracked - 1, tracked);
	}
	return fault;
}
