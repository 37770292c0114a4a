// Writes messages to a ring, and decides what happens when it is full: the thread waits, or under
// --never-block the message is dropped and counted.
#pragma once

#include "sources/preload/library/clock.h"
#include "sources/preload/library/session.h"

enum {
	LIVENESS_CHECK_NS = 100000000,
	// Sleeping and being woken takes longer than most answers of a recorder that is awake.
	MOST_YIELDS = 256,
};

struct message *ring_make_room(struct ring *ring, size_t length);

// NULL if the message is dropped, or the recorder has gone.
static inline struct message *message_begin(struct ring *ring, enum message_kind kind,
					    size_t length)
{
	size_t offset = ring->head & (ring->capacity - 1);
	struct message *message = (struct message *)(ring->bytes + offset);

	if (unlikely(offset + length > ring->capacity ||
		     ring->head + length - ring->known_tail > ring->alarm_level))
		message = ring_make_room(ring, length);
	if (likely(message)) {
		message->length = (uint32_t)length;
		message->kind = kind;
		message->flags = 0;
		message->time_ns =
			LOAD(session->has_many_writers) ? clock_ordered_ns() : clock_lone_ns();
	}
	return message;
}

static inline void message_send(struct ring *ring, const struct message *message)
{
	enum {
		PREFETCH_DISTANCE = 512
	};
	uint64_t head = ring->head + message->length;

	// Pairs with the recorder's load of the head, in merge.c.
	STORE(ring->head, head);
	// The recorder's CPU has these lines, and a store would wait for them.
	__builtin_prefetch(ring->bytes + ((head + PREFETCH_DISTANCE) & (ring->capacity - 1)), 1);
}

// A stack's frames are sent only the first time that a ring meets them, or after their key was
// crowded out of this pair of slots.
static inline uint64_t *ring_sent_pair(const struct ring *ring, uint64_t key)
{
	return &ring->sent_stacks[(key >> 40) & ring->sent_mask];
}

static inline bool ring_has_sent(const struct ring *ring, uint64_t key)
{
	const uint64_t *pair = ring_sent_pair(ring, key);

	return pair[0] == key || pair[1] == key;
}

static inline void ring_note_sent(uint64_t *pair, uint64_t key)
{
	pair[1] = pair[0];
	pair[0] = key;
}

// Sends a message that has only an address. With `wait`, true means that the recorder has acted on
// it.
bool message_say(struct ring *ring, enum message_kind kind, uint64_t address, bool wait);
bool ring_await_reading(struct ring *ring);

// A wait for the recorder. In a process that was attached to, and under --never-block, it is given
// up once the recorder has stalled.
struct wait {
	uint64_t since_ns;
	uint32_t round;
};

struct wait wait_begin(void);
bool wait_goes_on(struct wait *wait);

void ring_doorbell(void);
// Whether the recorder has done nothing since a thread last gave up waiting for it.
bool recorder_is_stalled(void);
// Whether it has done nothing for so long that a process which may not be held need not even try.
bool recorder_is_silent(void);
