#include "harness/layout.h"

#include <inttypes.h>
#include <search.h>

#include "harness/functions.h"
#include "util/map.h"

#define LEAST_ALIGNMENT 8

struct unexpected_block {
	struct address_range range;
	struct time_span life;
};

struct layout {
	const struct trial *trial;
	VEC(struct unexpected_block) unexpected;
	struct map live_unexpected; // from an address to an index into those

	// A realloc is reported after it has let its old block go, and another thread may have
	// taken a part of that meanwhile. So overlaps are looked for only until a second thread is
	// seen.
	void *ranges; // a search tree of the live blocks from the standard functions
	uint64_t only_tid;
	bool ignores_overlaps;
};

struct layout *layout_new(const struct trial *trial)
{
	struct layout *layout = NEW(struct layout);

	layout->trial = trial;
	layout->ignores_overlaps = trial->precision.rounded_sizes || trial->regions;
	return layout;
}

static int compare_ranges(const void *left, const void *right)
{
	const struct address_range *a = left, *b = right;

	return (a->start >= b->end) - (a->end <= b->start);
}

static struct address_range range_of(uint64_t addr, uint64_t size)
{
	return (struct address_range){addr, addr + MIN(MAX(size, 1), ~addr)};
}

static void remove_block(struct layout *layout, uint64_t addr, uint64_t time_ns)
{
	struct map_slot *slot = map_find(&layout->live_unexpected, addr);
	struct address_range wanted = range_of(addr, 1);
	struct address_range **node = tfind(&wanted, &layout->ranges, compare_ranges);

	if (slot) {
		layout->unexpected.items[slot->value].life.to_ns = time_ns;
		map_remove_slot(&layout->live_unexpected, slot);
	}
	if (node && (*node)->start == addr) {
		AUTO_FREE struct address_range *range = *node;

		tdelete(range, &layout->ranges, compare_ranges);
	}
}

static const char *add_range(struct layout *layout, const struct event *event)
{
	AUTO_FREE struct address_range *range = xmalloc(sizeof(*range));

	*range = range_of(event->addr, event->size);

	const struct address_range *found =
		*(struct address_range **)tsearch(range, &layout->ranges, compare_ranges);

	if (found != range)
		return text("a block overlaps the live one from %#" PRIx64 " to %#" PRIx64 ": %s",
			    found->start, found->end, event_describe(event));
	range = NULL;
	return NULL;
}

const char *layout_take(struct layout *layout, const struct event *event, bool is_expected)
{
	layout->only_tid = layout->only_tid ?: event->tid;
	layout->ignores_overlaps |= event->tid != layout->only_tid;
	if (event_removed_address(event))
		remove_block(layout, event_removed_address(event), event->time_ns);
	if (!event_makes_block(event))
		return NULL;
	if (!is_expected) {
		map_slot(&layout->live_unexpected, event->addr)->value = layout->unexpected.count;
		vec_push(&layout->unexpected,
			 (struct unexpected_block){range_of(event->addr, event->size),
						   {event->time_ns, UINT64_MAX - CLOCK_SLACK_NS}});
	}
	if (!function_is_standard(event->fn))
		return NULL;
	if (!is_expected &&
	    (event->addr % LEAST_ALIGNMENT || event->addr < (uint64_t)getpagesize()))
		return text("no allocator gives this address: %s", event_describe(event));
	return layout->ignores_overlaps ? NULL : add_range(layout, event);
}

static bool is_mapped(const struct journal_run *run, struct address_range block)
{
	// While other threads change them, the kernel may list mappings that overlap.
	vec_for_each (range, &run->mapped)
		if (range->start <= block.start && block.start < range->end)
			block.start = range->end;
	return block.start >= block.end;
}

const char *layout_compare(const struct layout *layout, const struct journal_run *run)
{
	vec_for_each (block, &layout->unexpected) {
		struct address_range range = block->range;

		if (layout->trial->precision.rounded_sizes)
			range.end = range.start + 1;
		if (block->life.from_ns <= run->surveyed.from_ns &&
		    block->life.to_ns > run->surveyed.to_ns + CLOCK_SLACK_NS &&
		    !is_mapped(run, range))
			return text("a block of %" PRIu64 " bytes at %#" PRIx64
				    " is live at the END of "
				    "track %s, but the process had no such memory",
				    block->range.end - range.start, range.start, run->track);
	}
	return NULL;
}
