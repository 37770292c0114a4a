// Turns an allocator call into messages.
#pragma once

#include "sources/preload/library/call.h"
#include "sources/preload/library/delivery.h"
#include "sources/preload/library/known_stacks.h"
#include "sources/preload/library/python.h"

// Outside a region, only a leak check needs to hear of them.
INLINE bool wants_new_blocks(void)
{
	return !LOAD(control->paused) || settings.checks_leaks;
}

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
	if (unlikely(request->heap))
		send_release(ring, MESSAGE_IN_HEAP, caller, request->heap);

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
		      struct walked_stack stack, uint64_t block, const struct request *request,
		      uint8_t thinning)
{
	bool with_frames =
		stack.hash && (!ring_has_sent(ring, stack.hash) || settings.repeats_frames);
	size_t length = with_frames ? sizeof(struct message) + stack.count * sizeof(uint64_t)
				    : length_without_frames(kind);
	struct message *message = begin_call(ring, kind, length, caller, block, request);

	if (unlikely(!message))
		return false;
	message->stack = stack.hash;
	message->flags = (uint8_t)(thinning << MESSAGE_THINNING_SHIFT);
	if (unlikely(with_frames)) {
		message->flags |= MESSAGE_HAS_FRAMES | (stack.cut ? MESSAGE_CUT : 0);
		memcpy(message->payload, ring->frames, stack.count * sizeof(uint64_t));
		ring_note_sent(ring_sent_pair(ring, stack.hash), stack.hash);
	}
	message_send(ring, message);
	return true;
}

// `learnt` is NULL, or as for stack_learn().
INLINE struct walked_stack stack_of(struct thread *thread, struct ring *ring,
				    const struct caller *caller, struct known_stack *learnt)
{
	if (!settings.max_frames || LOAD(control->paused))
		return (struct walked_stack){0};

	struct walked_stack stack =
		learnt ? stack_learn(thread, ring, caller, settings.max_frames, learnt)
		       : stack_walk(thread, ring, caller, settings.max_frames);
	const struct python_layout *python = unlikely(settings.python) ? python_if_ready() : NULL;

	if (python)
		python_add_frames(python, ring, &stack, settings.max_frames);
	return stack;
}

// The hash of the call's stack if the ring has sent that, and it is known without a walk; else 0.
INLINE uint64_t recognise_sent_stack(const struct thread *thread, struct ring *ring,
				     const struct caller *caller)
{
	uint64_t hash = ring->known_stacks && !LOAD(control->paused)
				? stack_recognise(thread, ring, caller)
				: 0;

	if (likely(!settings.python) || !hash)
		return hash;

	const struct python_layout *python = python_if_ready();

	if (python)
		hash = python_extend_hash(python, ring, caller, hash,
					  settings.max_frames -
						  MIN(settings.max_frames, LAYOUT_SLOTS + 1));
	return hash && ring_has_sent(ring, hash) ? hash : 0;
}

// Finds the call's stack in the quickest way, and sends it. Returns whether the message was sent.
INLINE bool send_with_stack(struct thread *thread, struct ring *ring, enum message_kind kind,
			    const struct caller *caller, uint64_t block,
			    const struct request *request)
{
	uint64_t hash = recognise_sent_stack(thread, ring, caller);

	if (likely(hash)) {
		struct message *message =
			begin_call(ring, kind, length_without_frames(kind), caller, block, request);

		if (likely(message)) {
			message->stack = hash;
			message_send(ring, message);
		}
		return message;
	}

	struct known_stack learnt = {0};

	if (!send_call(ring, kind, caller,
		       stack_of(thread, ring, caller, ring->known_stacks ? &learnt : NULL), block,
		       request, 0))
		return false;
	if (learnt.fingerprint)
		*known_stack_for(ring->known_stacks, learnt.fingerprint) = learnt;
	return true;
}
