// This process's connection to the recorder, and each thread's ring.
#pragma once

#include "preload/library/clock.h"
#include "preload/protocol.h"

enum session_state {
	SESSION_NONE,
	SESSION_STARTING,
	SESSION_ON,
	SESSION_OFF
};

// The kernel zeroes this in a forked child, however it was forked.
struct session {
	uint32_t state;
	uint32_t epoch; // differs from that of the process that it was forked from
	int32_t own_pid;
	uint32_t refreshed_generation;
	struct welcome welcome;
	struct control *control;
	struct area *area;
	struct ring *rings, *next_to_check;
};

struct thread {
	// The allocator call under way. Calls below this frame are the allocator's own.
	uintptr_t call_frame;
	bool in_new;
	uint64_t new_size;

	uint32_t epoch;
	int32_t tid;
	struct ring *ring;
	uintptr_t stack_low, stack_high; // known to be readable
	uintptr_t stack_top;
	uint64_t entry_pc; // of the frame at stack_high
	// After vfork or CLONE_VM, another process may be running on this thread's TLS.
	enum {
		GUESTS_NONE,
		GUESTS_UNTIL_RETURN,
		GUESTS_ALWAYS
	} guests;
};

extern struct session *session;
extern __thread struct thread own_thread;
// The process has a seccomp filter of its own making, which any system call of ours might trip.
extern bool is_sandboxed;

struct thread *find_guest(void);

static inline struct thread *current_thread(void)
{
	return unlikely(own_thread.guests) ? find_guest() : &own_thread;
}

void session_start(void);
bool thread_join_session(struct thread *thread);
// NULL until the session has started.
const char *session_variable(void);

// False if nothing is being recorded.
static inline bool thread_is_recorded(struct thread *thread)
{
	return likely(session->state == SESSION_ON && thread->epoch == session->epoch) ||
	       thread_join_session(thread);
}

struct message *ring_make_room(struct ring *ring, size_t length);

// Waits for room, so that nothing is dropped. NULL once the recorder has gone.
static inline struct message *message_begin(struct ring *ring, enum message_kind kind,
					    size_t length)
{
	size_t offset = ring->head % RING_BYTES;
	struct message *message = (struct message *)(ring->bytes + offset);

	if (unlikely(offset + length > RING_BYTES ||
		     ring->head + length - ring->known_tail > RING_BYTES))
		message = ring_make_room(ring, length);
	if (likely(message)) {
		message->length = (uint32_t)length;
		message->kind = kind;
		message->flags = 0;
		message->time_ns =
			LOAD(session->area->ring_count) == 1 ? clock_lone_ns() : clock_ordered_ns();
	}
	return message;
}

static inline void message_send(struct ring *ring, const struct message *message)
{
	enum {
		PREFETCH_DISTANCE = 512
	};
	uint64_t head = ring->head + message->length;

	STORE(ring->head, head);
	// The recorder's CPU has these lines, and a store would wait for them.
	__builtin_prefetch(ring->bytes + (head + PREFETCH_DISTANCE) % RING_BYTES, 1);
}

// Sends a message that has only an address. With `wait`, returns once the recorder has acted on it.
bool message_say(struct ring *ring, enum message_kind kind, uint64_t address, bool wait);
bool ring_await_reading(struct ring *ring);
