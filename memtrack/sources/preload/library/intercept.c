// Every hooked call comes through here. It counts as under the BPF engine: what starts inside an
// allocator call is the allocator's own, except that operator new may run the program's
// new-handler.
//
// A signal handler or another coroutine can also allocate while a call is in progress, and that
// must count. So the first time that a nested call is met, the stack is unwound to tell the cases
// apart.
#include <string.h>
#include <unwind.h>

#include "sources/preload/library/clearing.h"
#include "sources/preload/library/events.h"
#include "sources/preload/library/hooks.h"
#include "sources/preload/library/notes.h"
#include "sources/preload/library/process.h"
#include "sources/preload/library/quarantine.h"
#include "sources/preload/library/sampler.h"
#include "sources/preload/library/turns.h"

enum {
	CUSTOM_STACK_WORDS = 16,
	// How far up the stack a sampled call looks for an allocator call that it is part of.
	ALLOCATOR_DEPTH = 64,
	INNER_CALL_BITS = 8,
};

COLD uint64_t custom_stack_words(const struct caller *caller)
{
	uintptr_t first = (uintptr_t)(caller + 1), last = first + CUSTOM_STACK_WORDS * 8 - 8;

	if (first / 4096 == last / 4096 || (!is_sandboxed && is_readable(last)))
		return CUSTOM_STACK_WORDS;
	return (4096 - first % 4096) / 16 * 2;
}

INLINE uint64_t mark_size(const struct caller *caller, uint64_t size)
{
	return caller->hook->traits & TRAIT_CALLS_HANDLER ? size + !size : 0;
}

// A call that took a shortcut left no mark, so the calls inside it are known by their stacks. To
// leave them out is fair: the outer call had its own chance of being sampled.
static bool is_inside_unmarked_call(const struct ring *ring, uint32_t frame_count)
{
	for (uint32_t i = 0; i < MIN(frame_count, ALLOCATOR_DEPTH); i++) {
		if (ring->frames[i] & FRAME_INTERRUPTED)
			break;
		if (hooks_cover(ring->frames[i] - 1))
			return true;
	}
	return false;
}

static COLD bool send_sampled(struct thread *thread, struct ring *ring, enum message_kind kind,
			      const struct caller *caller, uint64_t block,
			      const struct request *request)
{
	uint8_t thinning = sampler_thinning(ring);

	if (!sampler_survives(thread, request->size, thinning))
		return false;

	struct walked_stack stack = stack_of(thread, ring, caller, NULL);
	uint32_t count = stack.hash && settings.max_frames >= ALLOCATOR_DEPTH
				 ? stack.count
				 : stack_walk(thread, ring, caller, ALLOCATOR_DEPTH).count;

	if (is_inside_unmarked_call(ring, count) || !session_has_recorder())
		return false;
	// The last block at this address may have gone with its whole heap.
	sampler_forget(block);
	if (!sampler_remember(block)) {
		session_count_loss(LOSS_NO_MEMORY);
		return false;
	}
	if (!send_call(ring, kind, caller, stack, block, request, thinning)) {
		sampler_forget(block);
		return false;
	}
	return true;
}

static COLD void send_failure(struct thread *thread, const struct caller *caller, uint64_t size)
{
	struct lane lane = lane_take(thread);

	if (lane.ring && !LOAD(control->paused))
		send_call(lane.ring, MESSAGE_FAILED, caller,
			  stack_of(thread, lane.ring, caller, NULL), 0, &(struct request){size}, 0);
	lane_give_back(thread, lane);
}

// A sampled call has `is_wanted` only if its new block is, and an old block only if that one was.
INLINE void allocate(struct thread *thread, struct caller *caller, struct request request,
		     bool is_sampled, bool is_wanted)
{
	const struct hook *hook = caller->hook;
	bool moves = request.old_block && hook->shape_kind == SHAPE_REALLOC;
	struct lane lane = {NULL, thread->busy_lanes};

	// The lane is kept meanwhile, as the next message in its ring ends the move.
	if (moves) {
		thread->mark = (struct mark){caller, 0};
		lane = lane_take(thread);
		send_release(lane.ring, MESSAGE_MOVE_BEGIN, caller, request.old_block);
	}

	const bool checks_leaks = !is_sampled && unlikely(settings.checks_leaks);
	uint64_t old_size = checks_leaks ? usable_size_of(hook, request.old_block) : 0;

	forward(thread, caller, mark_size(caller, request.size));

	uint64_t block = block_given(caller, &request);
	uint64_t extent =
		checks_leaks ? notes_end_call(thread, hook, block, &request, old_size) : 0;
	enum message_kind kind = request.old_block ? MESSAGE_REALLOC : MESSAGE_ALLOC;
	bool old_is_gone =
		block || (moves && (!request.size || (hook->traits & TRAIT_FREES_ON_FAILURE)));
	bool was_sent = false;

	if (unlikely(settings.python))
		thread->last_block = block | (moves ? LAST_BLOCK_RELEASED : 0);
	if (is_sampled && hook->shape_kind == SHAPE_STRING)
		is_wanted = sampler_takes(thread, request.size);
	is_wanted &= block != 0;
	if (!moves && (is_wanted || request.old_block))
		lane = lane_take(thread);
	if (likely(is_wanted && lane.ring && (request.old_block || wants_new_blocks())))
		was_sent =
			is_sampled
				? send_sampled(thread, lane.ring, kind, caller, block, &request)
				: send_with_stack(thread, lane.ring, kind, caller, block, &request);
	if (unlikely(request.old_block && !was_sent)) {
		if (old_is_gone || moves)
			send_release(lane.ring, old_is_gone ? MESSAGE_FREE : MESSAGE_MOVE_FAILED,
				     caller, request.old_block);
		if (is_sampled && !old_is_gone)
			sampler_remember(request.old_block);
	}
	lane_give_back(thread, lane);
	if (checks_leaks && extent / sizeof(uint64_t) > request.size / sizeof(uint64_t))
		note_send(thread, NOTE_EXTENT, block, extent);
	if (unlikely(!block) && request.size && hook->shape_kind <= SHAPE_REALLOC)
		send_failure(thread, caller, request.size);
}

INLINE void release(struct thread *thread, struct caller *caller, uint64_t block)
{
	thread->mark = (struct mark){caller, 0};

	struct lane lane = lane_take(thread);

	send_release(lane.ring, MESSAGE_FREE, caller, block);
	lane_give_back(thread, lane);
}

// A call that finds a mark may be part of the marked call, or be made by a signal handler that
// interrupted it. Or the marked call has been left, by longjmp or for another coroutine. Only the
// stack can tell. An allocator makes its inner calls from few places, so those are remembered.
__attribute__((noinline)) bool is_inner_call(struct thread *thread, const struct caller *caller)
{
	static uint64_t known[1 << INNER_CALL_BITS];
	uintptr_t distance = (uintptr_t)thread->mark.caller - (uintptr_t)caller;
	uint64_t key = caller->return_address ^ distance * 0x9e3779b97f4a7c15ULL;
	uint64_t *slot = &known[address_hash(key ^ key >> 32, INNER_CALL_BITS)];

	if (likely(LOAD(*slot) == key))
		return true;

	struct lane lane = lane_take_for(thread, false);
	enum stack_relation relation =
		lane.ring ? stack_relation(thread, lane.ring, caller) : RELATION_UNKNOWN;

	lane_give_back(thread, lane);
	if (relation == RELATION_INSIDE)
		STORE(*slot, key);
	if (relation == RELATION_APART) {
		thread->mark = (struct mark){0};
		thread->has_left_calls = true;
		thread->busy_lanes = 0;
	}
	return relation == RELATION_INSIDE || relation == RELATION_INSIDE_OTHER ||
	       (relation == RELATION_UNKNOWN && distance < 64 << 10);
}

// Operator new gets its memory with at least its own size. A new-handler asks for less than failed.
INLINE bool is_allocators_own(struct thread *thread, const struct caller *caller, uint64_t size)
{
	uint64_t new_size = thread->mark.new_size;

	if (likely(!thread->mark.caller && !thread->has_left_calls))
		return false;
	if (new_size && caller->hook->shape_kind == SHAPE_FREE)
		return false;
	return size + !size >= new_size && is_inner_call(thread, caller);
}

// Inside operator new, a call needs a mark of its own, or its inner calls would pass for the
// new-handler's. Another operator new is covered by the first one's mark.
INLINE uint64_t pass_inner_call(struct thread *thread, struct caller *caller)
{
	struct mark outer = thread->mark;

	if (unlikely(settings.checks_leaks) && !(caller->hook->traits & TRAIT_THROWS))
		return notes_handle_inner_call(thread, caller);
	if (!outer.new_size || (caller->hook->traits & TRAIT_CALLS_HANDLER))
		return caller->hook->original;
	forward(thread, caller, 0);
	thread->mark = outer;
	return CALL_IS_DONE;
}

static __attribute__((noinline)) uint64_t handle_sampled(struct thread *thread,
							 struct caller *caller)
{
	const struct hook *hook = caller->hook;
	struct request request = read_request(caller);
	bool is_free = hook->shape_kind == SHAPE_FREE;
	// The countdown comes first, so that it is drawn again whatever becomes of the call.
	bool is_wanted =
		!is_free && hook->shape_kind != SHAPE_STRING && sampler_takes(thread, request.size);

	if (!sampler_forget(request.old_block))
		request.old_block = 0;
	if (!request.old_block && (is_free || (hook->has_shortcut && !is_wanted)))
		return hook->original;
	if ((is_wanted || hook->shape_kind == SHAPE_STRING) && !request.old_block &&
	    is_allocators_own(thread, caller, request.size))
		return pass_inner_call(thread, caller);

	struct mark outer = thread->mark;

	if (is_free) {
		release(thread, caller, request.old_block);
	} else if (hook->shape_kind == SHAPE_RESIZE && !request.old_block) {
		// The block is new to the trace, and block_given() must still know it.
		uint64_t block = argument(caller, ROLE_PTR);

		forward(thread, caller, 0);

		struct lane lane = lane_take(thread);

		if (is_wanted && lane.ring && CALLER_RESULT(caller) >= request.size)
			send_sampled(thread, lane.ring, MESSAGE_ALLOC, caller, block, &request);
		lane_give_back(thread, lane);
	} else {
		allocate(thread, caller, request, true, is_wanted);
	}
	thread->mark = outer;
	return is_free ? hook->original : CALL_IS_DONE;
}

// The heap that a call of mallctl or mallctlbymib clears, selects or creates, or 0.
static uint64_t read_control(const struct caller *caller, const char *text)
{
	const unsigned int *arena = (const unsigned int *)argument(caller, ROLE_OUT);
	uint64_t mib_length = argument(caller, ROLE_COUNT);
	char name[ARENA_NAME_SIZE] = "";

	if (mib_length == ARENA_MIB_LENGTH)
		return arena_cleared_by_mib((const void *)text);
	if (caller->hook->arguments[ROLE_COUNT] == NO_ARGUMENT)
		for (size_t i = 0; i < sizeof(name) - 1 && text[i]; i++)
			name[i] = text[i];
	if (mib_length == ARENA_SELECTION_MIB_LENGTH ? arena_is_selected_by_mib((const void *)text)
						     : arena_is_selected_by(name))
		return arena ? ARENA_SELECTED + *arena + 1 : 0;
	return arena_is_created_by(name) ? ARENA_CREATED : arena_cleared_by(name);
}

static void send_heap_call(struct thread *thread, const struct caller *caller, uint64_t heap)
{
	struct lane lane = lane_take(thread);

	send_release(lane.ring, MESSAGE_HEAP_CALL, caller, heap);
	lane_give_back(thread, lane);
}

static COLD uint64_t handle_heap_call(struct thread *thread, struct caller *caller)
{
	const struct hook *hook = caller->hook;
	const unsigned int *old_arena = (const unsigned int *)argument(caller, ROLE_PTR);
	bool is_control = hook->shape_kind == SHAPE_CONTROL;
	uint64_t heap = argument(caller, ROLE_HEAP);
	struct mark outer = thread->mark;

	if (heap && is_control)
		heap = read_control(caller, (const char *)heap);
	if (heap)
		send_heap_call(thread, caller, heap);
	if (!is_followed_heap_call(hook->shape_kind, hook->traits) ||
	    (!heap && hook->shape_kind != SHAPE_CREATE))
		return hook->original;
	forward(thread, caller, 0);
	if (!is_control)
		send_heap_call(thread, caller, HEAP_RESULT | CALLER_RESULT(caller));
	else if (!(int)CALLER_RESULT(caller))
		send_heap_call(thread, caller, HEAP_RESULT | (old_arena ? *old_arena + 1 : 0));
	thread->mark = outer;
	return CALL_IS_DONE;
}

static COLD uint64_t pass_unrecorded(const struct caller *caller)
{
	bool is_over = session->state == SESSION_OFF || !session_has_recorder();
	struct thread *thread =
		is_over && settings.sample_bytes && !is_sandboxed ? own_thread() : NULL;

	if (thread)
		thread->countdown = UINT64_MAX / 2;
	return caller->hook->original;
}

static __attribute__((noinline)) void
free_for_leak_check(struct thread *thread, struct caller *caller, const struct request *request)
{
	const struct hook *hook = caller->hook;

	clear_freed_block(hook, request->old_block);
	if (hook->delays_frees)
		caller->registers[0] = quarantine_exchange(hook, request->old_block);
	forward(thread, caller, 0);
	if (hook->delays_frees)
		caller->registers[0] = 0;
	notes_end_call(thread, hook, 0, request, 0);
}

uint64_t handle_hook(struct caller *caller)
{
	const struct hook *hook = caller->hook;

	if (unlikely(hook->kind != HOOK_ALLOCATOR))
		return handle_process_hook(caller);
	if (unlikely(session->state > SESSION_ON)) {
		if (session->state >= SESSION_OFF)
			return pass_unrecorded(caller);
		if (yield_to_tracer())
			return hook->entry;
	}

	struct thread *thread = current_thread();

	if (unlikely(!thread)) {
		session_count_loss(LOSS_TOO_MANY_THREADS);
		return hook->original;
	}
	if (unlikely(hook->shape_kind > SHAPE_FREE))
		return handle_heap_call(thread, caller);
	if (unlikely(argument(caller, ROLE_BUFFER)))
		return hook->original;
	if (unlikely(settings.python && !python_pool_is_wrapped) && python_if_ready())
		python_wrap_pool(python_if_ready());
	if (settings.sample_bytes)
		return handle_sampled(thread, caller);

	struct request request = read_request(caller);
	bool is_free = hook->shape_kind == SHAPE_FREE;

	if (is_free && !request.old_block)
		return hook->original;
	if (is_allocators_own(thread, caller, request.size))
		return pass_inner_call(thread, caller);
	if (unlikely(settings.tells_turns) && !thread->mark.caller) {
		if (is_free)
			turns_await_before_free(request.old_block,
						usable_size_of(hook, request.old_block));
		else
			turns_await_before_allocation();
	}

	struct mark outer = thread->mark;

	if (is_free) {
		release(thread, caller, request.old_block);
		if (unlikely(settings.checks_leaks))
			free_for_leak_check(thread, caller, &request);
		else
			forward(thread, caller, 0);
		if (unlikely(settings.python))
			thread->last_block = request.old_block | LAST_BLOCK_RELEASED;
	} else {
		allocate(thread, caller, request, false, true);
	}
	thread->mark = outer;
	return CALL_IS_DONE;
}

// The unwinder comes here twice for each exception: to look for a handler, and on its way there.
int on_unwinding(void)
{
	struct thread *thread = is_sandboxed ? NULL : current_thread();

	if (!thread)
		return _URC_CONTINUE_UNWIND;
	if (thread->mark.new_size && session->state < SESSION_OFF)
		send_failure(thread, thread->mark.caller, thread->mark.new_size);
	thread->mark = (struct mark){0};
	thread->is_unwinding = true;
	return _URC_CONTINUE_UNWIND;
}

// AddressSanitizer refuses to start unless it is the first library, which it cannot be here.
EXPORTED const char *sanitizer_options(void) __asm__("__asan_default_options");

const char *sanitizer_options(void)
{
	return "verify_asan_link_order=0";
}
