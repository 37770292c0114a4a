// Turns an allocator call into messages.
#pragma once

#include <string.h>

#include "preload/library/delivery.h"
#include "preload/library/known_stacks.h"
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

// NULL if the message is dropped.
INLINE struct message *begin_call(struct ring *ring, enum message_kind kind, size_t length,
				  const struct caller *caller, uint64_t block,
				  const struct request *request)
{
	struct message *message = message_begin(ring, kind, length);

	if (unlikely(!message))
		return NULL;
	message->function = caller->hook->function;
	message->address = block;
	message->size = request->size;
	if (kind == MESSAGE_REALLOC)
		message->other = request->old_block;
	return message;
}

INLINE size_t length_without_frames(enum message_kind kind)
{
	return kind == MESSAGE_REALLOC ? MESSAGE_UP_TO(other) : MESSAGE_UP_TO(stack);
}

// The stack's frames are in the ring. Returns whether the message was sent.
INLINE bool send_call(struct ring *ring, enum message_kind kind, const struct caller *caller,
		      struct walked_stack stack, uint64_t block, const struct request *request)
{
	uint64_t *pair = ring_sent_pair(ring, stack.hash);
	bool with_frames = stack.hash && pair[0] != stack.hash && pair[1] != stack.hash;
	size_t length = with_frames ? sizeof(struct message) + stack.count * sizeof(uint64_t)
				    : length_without_frames(kind);
	struct message *message = begin_call(ring, kind, length, caller, block, request);

	if (unlikely(!message))
		return false;
	message->stack = stack.hash;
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

// Finds the call's stack in the quickest way, and sends it. Returns whether the message was sent.
INLINE bool send_exact(struct thread *thread, struct ring *ring, enum message_kind kind,
		       const struct caller *caller, uint64_t block, const struct request *request)
{
	bool may_know = ring->known_stacks && !LOAD(control->paused);
	uint64_t hash = may_know ? stack_recognise(thread, ring, caller) : 0;

	if (likely(hash)) {
		struct message *message =
			begin_call(ring, kind, length_without_frames(kind), caller, block, request);

		if (likely(message)) {
			message->stack = hash;
			message_send(ring, message);
		}
		return message;
	}

	uint64_t fingerprint = 0;
	struct walked_stack stack =
		may_know ? stack_learn(thread, ring, caller, settings.max_frames, &fingerprint)
			 : stack_of(thread, ring, caller);

	if (!send_call(ring, kind, caller, stack, block, request))
		return false;
	if (fingerprint)
		*known_stack_for(ring->known_stacks, fingerprint) =
			(struct known_stack){fingerprint, stack.hash};
	return true;
}
