#include "harness/excess.h"

#include <inttypes.h>
#include <sys/resource.h>

// To align a thread's arena of 64 MiB, glibc maps twice as much for a moment.
#define ARENA_RESERVATION (128 << 20)

// What the program had mapped at its fullest END, and for each track a thread that no END saw.
static uint64_t most_mapped(const struct journal *journal)
{
	struct rlimit stack = {0};
	uint64_t most = 0;

	vec_for_each (run, &journal->runs) {
		uint64_t mapped = 0;

		vec_for_each (range, &run->mapped)
			mapped += range->end - range->start;
		most = MAX(most, mapped);
	}
	if (!most)
		return UINT64_MAX;
	if (getrlimit(RLIMIT_STACK, &stack) != 0 || stack.rlim_cur == RLIM_INFINITY)
		stack.rlim_cur = 0;
	return most + journal->runs.count * (ARENA_RESERVATION + stack.rlim_cur);
}

struct excess excess_new(const struct trial *trial)
{
	return (struct excess){.most_mapped = most_mapped(trial->journal)};
}

const char *excess_take_block(struct excess *excess, struct address_space *space,
			      const struct event *event, bool is_expected)
{
	struct map_slot *freed = map_find(&space->unexpected_sizes, event_removed_address(event));

	if (freed) {
		excess->live_bytes -= freed->value;
		map_remove_slot(&space->unexpected_sizes, freed);
	}
	if (is_expected || !event_makes_block(event))
		return NULL;
	if (event->size > MOST_UNEXPECTED_BYTES - excess->live_bytes)
		return text("with this one, the live blocks without an EXPECT are over %d MiB: %s",
			    MOST_UNEXPECTED_BYTES >> 20, event_describe(event));
	excess->live_bytes += event->size;
	map_slot(&space->unexpected_sizes, event->addr)->value = event->size;
	return NULL;
}

const char *excess_take_mapping(const struct excess *excess, struct address_space *space,
				const struct event *event)
{
	uint64_t *mapped = &space->unexpected_mapped;
	bool maps = event->type == EVENT_MMAP;

	if (event->size > excess->most_mapped - (maps ? *mapped : 0))
		return text("the program never had over %" PRIu64 " MiB mapped: %s",
			    excess->most_mapped >> 20, event_describe(event));
	*mapped = maps ? *mapped + event->size : *mapped - MIN(*mapped, event->size);
	return NULL;
}
