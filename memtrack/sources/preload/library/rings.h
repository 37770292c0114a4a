// Gives threads their rings.
//
// A thread takes a lane before it writes, and gives it back afterwards. Each lane has its own ring,
// so a signal handler that allocates in the middle of a message disturbs nothing.
#pragma once

#include "sources/preload/library/session.h"

struct lane {
	struct ring *ring; // NULL if nothing can be sent
	uint8_t number;
};

struct ring *lane_prepare(struct thread *thread, uint8_t number, bool is_for_event);

// If there is no ring for an event, it is counted as lost.
static inline struct lane lane_take_for(struct thread *thread, bool is_for_event)
{
	uint8_t number = thread->busy_lanes;

	thread->busy_lanes = number + 1;
	HANDLER_BARRIER();

	struct ring *ring = likely(number < MAX_LANES) ? thread->rings[number] : NULL;

	if (unlikely(session->state != SESSION_ON || thread->epoch != session->epoch || !ring ||
		     ring->is_crowded))
		ring = lane_prepare(thread, number, is_for_event);
	return (struct lane){ring, number};
}

static inline struct lane lane_take(struct thread *thread)
{
	return lane_take_for(thread, true);
}

static inline void lane_give_back(struct thread *thread, struct lane lane)
{
	HANDLER_BARRIER();
	thread->busy_lanes = lane.number;
}

// The stack that call_on_own_stack() may use while the ring's lane is taken.
static inline void *ring_stack_top(const struct ring *ring)
{
	return ring->sent_stacks;
}

// For a fork from a signal handler, which may return into a half-written message in the child.
void rings_before_fork(const struct thread *thread);
void rings_after_fork(const struct thread *thread, bool is_child);
