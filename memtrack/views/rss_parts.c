#include "views/rss_parts.h"

#include "views/amount.h"

const struct rss_part rss_parts[TRACE_RSS_PARTS] = {
	[TRACE_PART_LIVE] = {"live", "live blocks", "live blocks that the program has written to"},
	[TRACE_PART_PINNED] =
		{"pinned", "pages pinned by live blocks",
		 "fragmentation: unused room on pages that are pinned by live blocks"},
	[TRACE_PART_FREE] = {"free", "free pages that the allocator keeps",
			     "free pages that the allocator has not given back to the system"},
	[TRACE_PART_ANONYMOUS] = {"anonymous", "other anonymous mappings",
				  "anonymous mappings outside the heap"},
	[TRACE_PART_STACKS] = {"stacks", "thread stacks", "the stacks of threads"},
	[TRACE_PART_FILES] = {"files", "files and shared memory",
			      "mapped files, the program's code among them"},
	[TRACE_PART_MEMTRACK] = {"memtrack", "memtrack's own", "memtrack's own memory"},
};

const struct rss_part rss_unused_part = {
	"unused", "unused room in the heap",
	"unused room in the heap; record without --sample to tell fragmentation from free pages"};

bool rss_part_is_guess(const struct profile *profile, enum trace_rss_part part)
{
	return profile_is_sampled(profile) &&
	       (part == TRACE_PART_PINNED || part == TRACE_PART_FREE);
}

uint64_t rss_unused_bytes(const struct residency *residency)
{
	return residency->parts[TRACE_PART_PINNED] + residency->parts[TRACE_PART_FREE];
}

struct shown_parts rss_parts_shown(const struct profile *profile)
{
	const struct residency *residency = &profile->residency;
	struct shown_parts shown = {0};

	for (size_t part = 0; part < TRACE_RSS_PARTS; part++) {
		struct shown_part next = {&rss_parts[part], residency->parts[part]};

		if (rss_part_is_guess(profile, part))
			next = (struct shown_part){
				&rss_unused_part,
				part == TRACE_PART_FREE ? rss_unused_bytes(residency) : 0};
		if (next.bytes)
			shown.items[shown.count++] = next;
	}
	return shown;
}

char *rss_parts_subject(const struct profile *profile)
{
	const struct residency *residency = &profile->residency;
	AUTO_FREE char *others =
		xasprintf(" and %s", amount_of(residency->process_count - 1, "other").text);

	return xasprintf("%s in process %u%s, at %s", BYTES(residency->rss), residency->largest_pid,
			 residency->process_count > 1 ? others : "",
			 DURATION(profile_elapsed(profile, residency->time_ns)));
}

char *rss_parts_conclusion(const struct profile *profile)
{
	struct shown_parts shown = rss_parts_shown(profile);
	struct shown_part largest = {rss_parts, 0};

	for (size_t i = 0; i < shown.count; i++)
		if (shown.items[i].bytes > largest.bytes)
			largest = shown.items[i];
	return xasprintf("The largest part of RSS, %s, is %s.",
			 amount_percent(largest.bytes, profile->residency.rss).text,
			 largest.part->cause);
}
