#include "profile/mappings.h"

#include <search.h>

// Ranges that overlap are equal, so a search finds any one mapping within a range.
static int compare_ranges(const void *left, const void *right)
{
	const struct mapping *a = left, *b = right;

	return a->end <= b->start ? -1 : a->start >= b->end;
}

void mappings_add(struct mappings *mappings, struct mapping mapping)
{
	if (mapping.start >= mapping.end)
		return;

	struct mapping *copy = xmalloc(sizeof(*copy));

	*copy = mapping;
	if (!tsearch(copy, &mappings->tree, compare_ranges))
		exit_out_of_memory();
}

bool mappings_cut(struct mappings *mappings, uint64_t start, uint64_t end, struct mapping *cut)
{
	struct mapping range = {.start = start, .end = end};
	struct mapping **found =
		start < end ? tfind(&range, &mappings->tree, compare_ranges) : NULL;

	if (!found)
		return false;

	AUTO_FREE struct mapping *old = *found;

	tdelete(old, &mappings->tree, compare_ranges);
	mappings_add(mappings, (struct mapping){old->start, start, old->site, old->process});
	mappings_add(mappings, (struct mapping){end, old->end, old->site, old->process});
	*cut = (struct mapping){MAX(start, old->start), MIN(end, old->end), old->site,
				old->process};
	return true;
}
