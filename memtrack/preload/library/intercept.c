// Every allocator call comes through here. It counts as under the BPF engine: what starts inside a
// call is the allocator's own, except that operator new may run the program's new-handler.
#include <link.h>
#include <string.h>
#include <unwind.h>

#include "preload/library/bindings.h"
#include "preload/library/stack.h"

// musl never unloads anything, and has none.
extern struct r_debug loader_state __asm__("_r_debug") __attribute__((weak));

static inline uint64_t argument(const struct binding *binding, const struct caller *caller,
				enum shape_role role)
{
	uint8_t position = binding->arguments[role];

	return position == NO_ARGUMENT ? 0 : caller->arguments[position];
}

static inline uint64_t requested_size(const struct binding *binding, const struct caller *caller)
{
	uint64_t size = argument(binding, caller, ROLE_SIZE);

	if (binding->arguments[ROLE_COUNT] != NO_ARGUMENT &&
	    __builtin_mul_overflow(size, argument(binding, caller, ROLE_COUNT), &size))
		return UINT64_MAX;
	return size;
}

static inline uint64_t forward(const struct binding *binding, const struct caller *caller)
{
	const uint64_t *a = caller->arguments;

	if (unlikely(!binding->target))
		return binding_imitate(binding, a, requested_size(binding, caller));
	return binding->target(a[0], a[1], a[2], a[3], a[4], a[5]);
}

static inline void send_release(struct thread *thread, enum message_kind kind,
				const struct binding *binding, uint64_t block)
{
	struct message *message = thread_is_recorded(thread) ? message_begin(thread->ring, kind,
									     MESSAGE_UP_TO(address))
							     : NULL;

	if (likely(message)) {
		message->function = binding->function;
		message->address = block;
		message_send(thread->ring, message);
	}
}

// Frames are sent only the first time that this ring meets them, or after they were crowded out.
static inline bool was_sent(struct ring *ring, uint64_t hash)
{
	uint64_t *pair = &ring->sent_stacks[(hash >> 40) % (SENT_STACK_SLOTS / 2) * 2];

	if (likely(pair[0] == hash || pair[1] == hash))
		return true;
	pair[1] = pair[0];
	pair[0] = hash;
	return false;
}

static void send_allocation(struct thread *thread, const struct binding *binding,
			    const struct caller *caller, uint64_t block, uint64_t size,
			    uint64_t old_block)
{
	if (!thread_is_recorded(thread))
		return;

	struct ring *ring = thread->ring;
	struct walked_stack stack = {0};
	bool paused = LOAD(session->control->paused);

	if (unlikely(paused) && !old_block)
		return;
	if (session->welcome.max_frames && !paused)
		stack = stack_walk(thread, caller);

	bool with_frames = stack.hash && !was_sent(ring, stack.hash);
	size_t length = with_frames ? sizeof(struct message) + stack.count * sizeof(uint64_t)
			: old_block ? MESSAGE_UP_TO(other)
				    : MESSAGE_UP_TO(stack);
	struct message *message =
		message_begin(ring, old_block ? MESSAGE_REALLOC : MESSAGE_ALLOC, length);

	if (unlikely(!message))
		return;
	message->function = binding->function;
	message->address = block;
	message->size = size;
	message->stack = stack.hash;
	if (old_block)
		message->other = old_block;
	if (unlikely(with_frames)) {
		message->flags = MESSAGE_HAS_FRAMES | (stack.cut ? MESSAGE_CUT : 0);
		memcpy(message->payload, ring->frames, stack.count * sizeof(uint64_t));
	}
	message_send(ring, message);
}

static inline uint64_t allocate(struct thread *thread, const struct binding *binding,
				const struct caller *caller)
{
	uint64_t size = requested_size(binding, caller),
		 old_block = argument(binding, caller, ROLE_PTR);
	const uint64_t *out = (const uint64_t *)argument(binding, caller, ROLE_OUT);
	bool moves = old_block && binding->kind == SHAPE_REALLOC;

	if (moves)
		send_release(thread, MESSAGE_MOVE_BEGIN, binding, old_block);
	thread->in_new = binding->traits & TRAIT_CALLS_HANDLER;
	thread->new_size = size;

	uint64_t result = forward(binding, caller), block = result;

	// An exception that was caught inside has cleared the mark.
	thread->call_frame = (uintptr_t)caller;
	thread->in_new = false;
	if (binding->kind == SHAPE_RESIZE)
		block = result >= size ? old_block : 0;
	else if (out)
		block = (int)result ? 0 : *out;
	if (block && binding->kind == SHAPE_STRING)
		size = strlen((const char *)block) + 1;
	if (likely(block))
		send_allocation(thread, binding, caller, block, size, old_block);
	else if (moves)
		send_release(thread,
			     !size || (binding->traits & TRAIT_FREES_ON_FAILURE)
				     ? MESSAGE_FREE
				     : MESSAGE_MOVE_FAILED,
			     binding, old_block);
	return result;
}

uint64_t intercept(const struct caller *caller, uint32_t stub)
{
	const struct binding *binding = binding_of(stub);
	struct thread *thread = current_thread();
	// A mark at or below this frame was left by longjmp.
	bool nested = (uintptr_t)caller < thread->call_frame;

	if (unlikely(binding->is_silent || (nested && !thread->in_new)))
		return forward(binding, caller);

	uintptr_t outer_frame = nested ? thread->call_frame : 0;
	uint64_t outer_size = thread->new_size, result;

	thread->call_frame = (uintptr_t)caller;
	thread->in_new = false;
	if (binding->kind == SHAPE_FREE) {
		uint64_t block = argument(binding, caller, ROLE_PTR);

		// The loader frees its records after it unmaps a library, and before it maps the
		// next.
		if (&loader_state && unlikely(loader_state.r_state == RT_DELETE))
			__atomic_fetch_add(&code_generation, 1, __ATOMIC_SEQ_CST);
		if (block)
			send_release(thread, MESSAGE_FREE, binding, block);
		result = forward(binding, caller);
	} else if (nested && requested_size(binding, caller) >= outer_size) {
		// operator new is getting its memory. A new-handler asks for less than failed.
		thread->in_new = binding->traits & TRAIT_CALLS_HANDLER;
		result = forward(binding, caller);
	} else {
		result = allocate(thread, binding, caller);
	}
	thread->call_frame = outer_frame;
	thread->in_new = nested;
	thread->new_size = outer_size;
	return result;
}

int on_unwinding(void)
{
	current_thread()->call_frame = 0;
	return _URC_CONTINUE_UNWIND;
}

// AddressSanitizer refuses to start unless it is the first library, which it cannot be here.
EXPORTED const char *sanitizer_options(void) __asm__("__asan_default_options");

const char *sanitizer_options(void)
{
	return "verify_asan_link_order=0";
}
