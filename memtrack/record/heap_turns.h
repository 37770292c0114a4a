// Follows a heap's size, to tell when a scan for holders is worth asking for. The library uses it,
// since by the time that the recorder has read the events, the program has moved on.
//
// Nothing announces a peak. But tearing the heap down takes it further below its high than the
// dips from which it has recovered, so the first free that does so is very near the peak.
//
// Any thread may call these. A race can only move a scan, so only the size itself is exact.
#pragma once

#include "util/base.h"

enum heap_turn {
	TURN_NONE,
	TURN_RISE, // it has grown by half
	TURN_DIP,  // it is about to fall a few percent from a new high, as it has before
	TURN_FALL, // it is about to fall twice as far as ever before
	TURN_EXIT, // the program is about to run its exit handlers, or another program
	HEAP_TURNS,
};

enum {
	SMALLEST_SCANNED_RISE = 64 << 10,
	SMALLEST_SCANNED_FALL = 1 << 10, // from a high of this size
	SMALLEST_GROWING_BUFFER = 256,
	DIP_SHARE = 32,
	NEW_HIGH_SHARE = 128,
};

// A zeroed one is empty. After an attach the size may be negative.
struct heap_turns {
	int64_t live, high;
	int64_t dip, deepest_dip;    // the present one, and of those that have ended
	int64_t last_size;           // if the last call was an allocation
	int64_t risen_to, fell_from; // when the last scan of each kind was asked for
};

static inline void turns_count_allocation(struct heap_turns *turns, int64_t size)
{
	int64_t live = __atomic_add_fetch(&turns->live, size, __ATOMIC_RELAXED);

	turns->last_size = size;
	if (live <= turns->high)
		return;
	turns->high = live;
	turns->deepest_dip = MAX(turns->deepest_dip, turns->dip);
	turns->dip = 0;
}

// A container that grows frees its old buffer just after it has got a larger one. That is no dip.
static inline void turns_count_free(struct heap_turns *turns, int64_t size)
{
	int64_t before = __atomic_fetch_sub(&turns->live, size, __ATOMIC_RELAXED);

	if (size < turns->last_size && before == turns->high)
		turns->high -= size;
	turns->last_size = 0;
	turns->dip = MAX(turns->dip, turns->high - (before - size));
}

static inline enum heap_turn turns_before_allocation(struct heap_turns *turns)
{
	if (turns->live < turns->risen_to + MAX(turns->risen_to / 2, SMALLEST_SCANNED_RISE))
		return TURN_NONE;
	turns->risen_to = turns->live;
	return TURN_RISE;
}

// `size` is 0 if it is not known.
static inline enum heap_turn turns_before_free(struct heap_turns *turns, int64_t size)
{
	int64_t high = turns->high, depth = high - turns->live + MAX(size, 1);

	if (high < turns->fell_from +
			    MAX(turns->fell_from / NEW_HIGH_SHARE, SMALLEST_SCANNED_FALL) ||
	    (size ? size < turns->last_size : turns->last_size >= SMALLEST_GROWING_BUFFER) ||
	    depth <= MIN(2 * turns->deepest_dip, high / DIP_SHARE))
		return TURN_NONE;
	turns->fell_from = high;
	return depth > 2 * turns->deepest_dip ? TURN_FALL : TURN_DIP;
}
