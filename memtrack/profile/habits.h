// How a stack uses its blocks: their sizes, how long they live, and whether they replace smaller
// ones. From these, a report tells what would make the stack allocate less.
#pragma once

#include "profile/metric.h"

#define NO_PROCESS UINT32_MAX

// One of the processes that something happened in.
struct whereabouts {
	uint32_t process; // an index, or NO_PROCESS
	bool has_others;
};

// Calls that put a larger block in the place of a smaller one.
struct regrowth {
	uint64_t calls, old_bytes;
	uint64_t leaps; // the calls among them that added at least two fifths
};

struct habits {
	uint64_t smallest, largest; // of the sizes requested
	uint64_t most_blocks;       // that were live at once
	double held_ns; // the sum of its blocks' lifetimes, as far as the window saw them
	struct regrowth by_realloc;
	struct regrowth by_copy; // it allocated a larger block and then freed the smaller
	struct whereabouts latest, at_peak, lost;
};

static const struct habits no_habits = {
	.smallest = UINT64_MAX,
	.latest.process = NO_PROCESS,
	.at_peak.process = NO_PROCESS,
	.lost.process = NO_PROCESS,
};

// What the evidence clearly shows.
enum pattern {
	PATTERN_NONE,
	PATTERN_REALLOC_CHAIN,
	PATTERN_COPY_CHAIN,  // as a vector grows
	PATTERN_SMALL_SCRAP, // small blocks, each freed before the next allocation
	PATTERN_ONE_BUFFER,  // many blocks, of which hardly more than one is ever live
};

void whereabouts_add(struct whereabouts *sum, struct whereabouts more);
// The sum keeps the process that it already has.
void habits_add(struct habits *sum, const struct habits *more);
enum pattern habits_pattern(const struct habits *habits, const struct costs *costs);

static inline void regrowth_note(struct regrowth *regrowth, uint64_t old_size, uint64_t new_size)
{
	if (new_size <= old_size)
		return;
	regrowth->calls++;
	regrowth->old_bytes += old_size;
	regrowth->leaps += new_size - old_size >= old_size / 5 * 2;
}
