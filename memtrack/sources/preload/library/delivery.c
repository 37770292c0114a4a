// An event carries a hash of its stack, and the frames are sent only the first time. The recorder
// holds a robust mutex in the shared memory, which the kernel marks if the recorder dies. Threads
// that see this mark stop recording.
#include "sources/preload/library/delivery.h"

#include <linux/futex.h>

static uint32_t stalled_round;
static bool has_stalled;

void ring_doorbell(void)
{
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	if (!LOAD(control->is_polling) &&
	    !__atomic_exchange_n(&mailbox->doorbell, 1, __ATOMIC_SEQ_CST))
		SYSTEM(SYS_futex, &mailbox->doorbell, FUTEX_WAKE, 1);
}

// How long a thread waits for a recorder that does nothing; 0 for ever.
static uint64_t patience_ns(void)
{
	return settings.never_block ? 200 * NS_PER_MS : settings.is_attached ? NS_PER_SECOND : 0;
}

bool recorder_is_silent(void)
{
	uint64_t beat_ns = control && patience_ns() ? LOAD(control->beat_ns) : 0;

	return beat_ns && clock_ordered_ns() > beat_ns + 2 * NS_PER_SECOND &&
	       session_has_recorder();
}

bool recorder_is_stalled(void)
{
	return (LOAD(has_stalled) && LOAD(stalled_round) == LOAD(control->rounds)) ||
	       recorder_is_silent();
}

struct wait wait_begin(void)
{
	return (struct wait){patience_ns() ? clock_ordered_ns() : 0, LOAD(control->rounds)};
}

bool wait_goes_on(struct wait *wait)
{
	if (!session_has_recorder() || (session->area && LOAD(session->area->is_abandoned)) ||
	    (patience_ns() && recorder_is_stalled()))
		return false;
	if (!patience_ns())
		return true;
	if (wait->round != LOAD(control->rounds))
		*wait = wait_begin();
	if (clock_ordered_ns() - wait->since_ns <= patience_ns())
		return true;
	STORE(stalled_round, wait->round);
	STORE(has_stalled, true);
	return false;
}

static bool has_read_up_to(struct ring *ring, uint64_t wanted)
{
	// Pairs with the recorder's store of the tail, in merge.c.
	ring->known_tail = LOAD(ring->tail);
	return (int64_t)(ring->known_tail - wanted) >= 0;
}

static bool await_tail(struct ring *ring, uint64_t wanted)
{
	struct wait wait = wait_begin();

	for (int i = 0;
	     i < MOST_YIELDS && LOAD(control->is_polling) && !has_read_up_to(ring, wanted); i++)
		SYSTEM(SYS_sched_yield);
	while (!has_read_up_to(ring, wanted)) {
		if (ring->epoch != session->epoch || !wait_goes_on(&wait))
			return false;
		__atomic_store_n(&ring->is_awaited, true, __ATOMIC_SEQ_CST);
		ring_doorbell();
		SYSTEM(SYS_futex, &ring->tail, FUTEX_WAIT, (uint32_t)ring->known_tail,
		       &(struct timespec){.tv_nsec = LIVENESS_CHECK_NS});
	}
	return true;
}

bool ring_await_reading(struct ring *ring)
{
	if (!await_tail(ring, ring->head))
		return false;
	for (struct wait wait = wait_begin(); LOAD(ring->is_held) && wait_goes_on(&wait);)
		SYSTEM(SYS_futex, &ring->is_held, FUTEX_WAIT, true,
		       &(struct timespec){.tv_nsec = LIVENESS_CHECK_NS});
	if (LOAD(ring->verdict) == VERDICT_LEAVE)
		session_leave();
	return true;
}

static bool find_room(struct ring *ring, uint64_t wanted_tail)
{
	if (has_read_up_to(ring, wanted_tail))
		return true;
	ring->is_crowded = ring->may_grow;
	if (!settings.never_block && await_tail(ring, wanted_tail))
		return true;
	if (ring->epoch == session->epoch && session_has_recorder())
		session_count_loss(LOSS_FULL_RING);
	return false;
}

struct message *ring_make_room(struct ring *ring, size_t length)
{
	size_t offset = ring->head & (ring->capacity - 1);

	// Before it would have to wait, a thread wakes the recorder and asks for a larger ring.
	if (ring->alarm_level < ring->capacity &&
	    !has_read_up_to(ring, ring->head + length - ring->alarm_level)) {
		ring->is_crowded = ring->may_grow;
		ring_doorbell();
	}
	if (offset + length > ring->capacity) {
		struct message *padding = (struct message *)(ring->bytes + offset);

		if (!find_room(ring, ring->head - offset))
			return NULL;
		padding->length = (uint32_t)(ring->capacity - offset);
		padding->kind = MESSAGE_PADDING;
		message_send(ring, padding);
	}
	if (!find_room(ring, ring->head + length - ring->capacity))
		return NULL;
	return (struct message *)(ring->bytes + (ring->head & (ring->capacity - 1)));
}

bool message_say(struct ring *ring, enum message_kind kind, uint64_t address, bool wait)
{
	struct message *message = message_begin(ring, kind, MESSAGE_UP_TO(address));

	if (!message)
		return false;
	message->address = address;
	message_send(ring, message);
	return !wait || ring_await_reading(ring);
}
