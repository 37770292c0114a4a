// Turns an allocator call into messages.
#pragma once

#include <string.h>

#include "preload/library/delivery.h"
#include "preload/library/python.h"

#define INLINE static inline __attribute__((always_inline))

struct request {
	uint64_t size, old_block;
	const uint64_t *out;
};

INLINE void send_release(struct ring *ring, enum message_kind kind, const struct caller *caller,
			 uint64_t block)
{
	struct message *message = ring ? message_begin(ring, kind, MESSAGE_UP_TO(address)) : NULL;

	if (likely(message)) {
		message->function = caller->hook->function;
		message->address = block;
		message_send(ring, message);
	}
}

// The stack's frames are in the ring. Returns whether the message was sent.
INLINE bool send_call(struct ring *ring, enum message_kind kind, const struct caller *caller,
		      struct walked_stack stack, uint64_t block, const struct request *request)
{
	uint64_t *pair = ring_sent_pair(ring, stack.hash);
	bool with_frames = stack.hash && pair[0] != stack.hash && pair[1] != stack.hash;
	size_t length = with_frames ? sizeof(struct message) + stack.count * sizeof(uint64_t)
			: kind == MESSAGE_REALLOC ? MESSAGE_UP_TO(other)
						  : MESSAGE_UP_TO(stack);
	struct message *message = message_begin(ring, kind, length);

	if (unlikely(!message))
		return false;
	message->function = caller->hook->function;
	message->address = block;
	message->size = request->size;
	message->stack = stack.hash;
	if (kind == MESSAGE_REALLOC)
		message->other = request->old_block;
	if (unlikely(with_frames)) {
		message->flags = MESSAGE_HAS_FRAMES | (stack.cut ? MESSAGE_CUT : 0);
		memcpy(message->payload, ring->frames, stack.count * sizeof(uint64_t));
		ring_note_sent(pair, stack.hash);
	}
	message_send(ring, message);
	return true;
}

INLINE struct walked_stack stack_of(struct thread *thread, struct ring *ring,
				    const struct caller *caller)
{
	if (!settings.max_frames || LOAD(control->paused))
		return (struct walked_stack){0};

	struct walked_stack stack = stack_walk(thread, ring, caller, settings.max_frames);
	const struct python_layout *python = unlikely(settings.python) ? python_if_ready() : NULL;

	if (python)
		python_add_frames(python, ring, &stack, settings.max_frames);
	return stack;
}
