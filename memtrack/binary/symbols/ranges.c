#include "binary/symbols/ranges.h"

// How far back to look for a range that encloses the nearer ones.
enum {
	MAX_ENCLOSED = 16
};

static int compare_ranges(const void *left, const void *right)
{
	const struct range *a = left, *b = right;

	if (a->start != b->start)
		return a->start < b->start ? -1 : 1;
	return (a->rank < b->rank) - (a->rank > b->rank);
}

void ranges_sort(range_list *ranges)
{
	if (ranges->count)
		qsort(ranges->items, ranges->count, sizeof(*ranges->items), compare_ranges);
}

const struct range *ranges_find(const range_list *ranges, uint64_t address)
{
	size_t started = vec_count_up_to(ranges, start, address);

	for (size_t back = 1; back <= MIN(started, MAX_ENCLOSED); back++)
		if (address < ranges->items[started - back].end)
			return &ranges->items[started - back];
	return NULL;
}
