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

char *rss_parts_subject(const struct profile *profile)
{
	const struct residency *residency = &profile->residency;
	AUTO_FREE char *others =
		xasprintf(" and %s", amount_of(residency->process_count - 1, "other").text);

	return xasprintf("%s in process %u%s, at %s", BYTES(residency->rss), residency->largest_pid,
			 residency->process_count > 1 ? others : "",
			 DURATION(profile_elapsed(profile, residency->time_ns)));
}

char *rss_parts_conclusion(const struct residency *residency)
{
	size_t largest = 0;

	for (size_t part = 0; part < TRACE_RSS_PARTS; part++)
		if (residency->parts[part] > residency->parts[largest])
			largest = part;
	return xasprintf("The largest part of RSS, %s, is %s.",
			 amount_percent(residency->parts[largest], residency->rss).text,
			 rss_parts[largest].cause);
}
