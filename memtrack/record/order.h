// Keeps a free ahead of any allocation that reuses its address.
//
// An engine reports a free before the call and an allocation after it, which orders those two. A
// realloc is both, and is reported after the call: by then another thread may have been handed the
// old block and said so. So an engine also announces each move before the call, and an event that
// reuses the address waits, with all that follow it, until the move's own event can go first.
#pragma once

#include "record/note.h"
#include "record/stacks.h"

// An event of this type is a note, whose `fn` is its kind. Only the observer sees it.
#define EVENT_NOTE TRACE_EVENT_TYPES

struct move;

struct order {
	// If set, it is shown each event as that is written.
	void (*observe)(void *context, const struct trace_event *event);
	void *observer;
	struct stacks *stacks;
	struct map moves; // the key of the block that is being given up -> struct move
	VEC(struct waiting_event {
		struct trace_event event;
		struct move *after; // must be written first
		struct move *self;  // holds the event, if it is a move's
	})
	waiting;
	size_t overdue_moves; // that have not ended, although their releases have been written
	size_t written;       // how many at the front of `waiting` are done with
};

// Whether an event may go straight to the trace.
static inline bool order_is_idle(const struct order *order)
{
	return !order->moves.count && !order->waiting.count && !order->observe;
}

// Keys come from space_block_key(). `new_key` is the block that the event takes, or 0.
void order_event(struct order *order, const struct trace_event *event, uint64_t new_key);

// `release` is the event to write if the block turns out to be gone but the call never ends.
struct move *order_begin_move(struct order *order, uint64_t old_key,
			      const struct trace_event *release);
// `event` is NULL if the call failed or will never return.
void order_end_move(struct order *order, struct move *move, const struct trace_event *event,
		    uint64_t new_key);

bool order_has_moves(const struct order *order, uint32_t pid);

// Writes what no longer has to wait; with `force`, everything.
void order_flush(struct order *order, bool force);
void order_free(struct order *order);
