#include "sources/preload/library/notes.h"

#include "sources/preload/library/clearing.h"
#include "sources/preload/library/delivery.h"
#include "sources/preload/library/rings.h"

enum {
	SMALLEST_POOL = 64
};

// Only the kernel may know of a thread's signal stack. This is the one pointer of the library's
// that the scan is meant to find.
static __thread volatile uintptr_t signal_stack;

void note_send(struct thread *thread, enum note_kind kind, uint64_t address, uint64_t size)
{
	struct lane lane = lane_take(thread);
	struct message *message =
		lane.ring ? message_begin(lane.ring, MESSAGE_NOTE, MESSAGE_UP_TO(size)) : NULL;

	if (message) {
		message->function = (uint16_t)kind;
		message->address = address;
		message->size = size;
		message_send(lane.ring, message);
	}
	lane_give_back(thread, lane);
}

// Whether the marked call is a known allocator's, and not a wrapper's. A mark can outlive its call.
static bool is_in_known_allocator(const struct thread *thread)
{
	const struct caller *marked = thread->mark.caller;

	return marked && !thread->mark.new_size && is_readable((uintptr_t)&marked->hook) &&
	       is_readable((uintptr_t)&marked->hook->usable_size) && marked->hook->usable_size;
}

// A function nearly always hands on the block that it has got last. So the note of that one waits,
// in the thread's `last_block` and `inner_size`, until the function has returned another.
static void settle_inner_block(struct thread *thread, bool is_handed_on)
{
	uint64_t size = TAKE(thread->inner_size, 0);

	if (size && !is_handed_on)
		note_send(thread, NOTE_INNER, thread->last_block, size);
}

// An allocator may hand on a part of its own block, to align it. A wrapper that gets much more than
// it needs is filling a pool.
static bool hands_on(const struct thread *thread, const struct hook *hook, uint64_t block,
		     uint64_t size)
{
	return hook->usable_size ? block - thread->last_block < thread->inner_size
				 : block == thread->last_block &&
					   thread->inner_size <= 2 * size + SMALLEST_POOL;
}

uint64_t notes_handle_inner_call(struct thread *thread, struct caller *caller)
{
	const struct hook *hook = caller->hook;
	const struct mark outer = thread->mark;
	// An allocator that calls itself may not be ready for questions.
	const bool clears = !is_in_known_allocator(thread);
	struct request request = read_request(caller);
	uint64_t old_size = clears ? usable_size_of(hook, request.old_block) : 0;

	if (thread->inner_size && thread->last_block == request.old_block)
		thread->inner_size = 0;
	else if (request.old_block)
		note_send(thread, NOTE_INNER_FREE, request.old_block, 0);
	if (clears && hook->shape_kind == SHAPE_FREE)
		clear_freed_block(hook, request.old_block);
	forward(thread, caller, 0);

	uint64_t block = hook->shape_kind == SHAPE_FREE ? 0 : block_given(caller, &request);

	if (block) {
		uint64_t size =
			clears ? clear_new_block(hook, block, &request, old_size) : request.size;

		settle_inner_block(thread, hands_on(thread, hook, block, size));
		thread->last_block = block;
		thread->inner_size = size ?: 1;
	} else if (hook->shape_kind != SHAPE_FREE && request.old_block && request.size) {
		note_send(thread, NOTE_INNER, request.old_block, old_size);
	}
	thread->mark = outer;
	return CALL_IS_DONE;
}

uint64_t notes_end_call(struct thread *thread, const struct hook *hook, uint64_t block,
			const struct request *request, uint64_t old_size)
{
	uint64_t handed_on = hands_on(thread, hook, block, request->size) ? thread->inner_size : 0;

	settle_inner_block(thread, handed_on);
	thread->last_block = 0;
	if (handed_on && !hook->usable_size)
		return handed_on;
	if (block && !hook->usable_size && !TAKE(session->has_inexact_extents, true))
		note_send(thread, NOTE_INEXACT_EXTENTS, 0, 0);
	return block ? clear_new_block(hook, block, request, old_size) : 0;
}

// As with blocks, what goes is announced before the call, and what comes after it.
uint64_t notes_handle_mapping(struct caller *caller)
{
	struct thread *thread = current_thread();
	const enum hook_kind kind = caller->hook->kind;
	const uint64_t first = caller->registers[0], second = caller->registers[1];
	const uint64_t size = kind == HOOK_SBRK     ? first
			      : kind == HOOK_MREMAP ? caller->registers[2]
						    : second;
	const bool is_stack = kind == HOOK_MMAP && (caller->registers[3] & MAP_STACK);

	if (!thread)
		return caller->hook->original;
	if (kind == HOOK_MUNMAP || kind == HOOK_MREMAP)
		note_send(thread, NOTE_UNMAPPING, first, second);
	if (kind == HOOK_MUNMAP || !size)
		return caller->hook->original;

	// Inside an allocator's own operator new, a mapping is known later, by its blocks.
	bool is_allocators = !is_stack && thread->mark.caller && is_inner_call(thread, caller) &&
			     is_in_known_allocator(thread);

	call_original(caller, caller->hook->original, 0);

	uint64_t start = CALLER_RESULT(caller);

	if (start == (uint64_t)MAP_FAILED)
		return CALL_IS_DONE;
	if (kind == HOOK_SBRK && (int64_t)size < 0)
		note_send(thread, NOTE_UNMAPPING, start + size, -size);
	else
		note_send(thread, is_allocators ? NOTE_ALLOCATORS_MAPPING : NOTE_OTHER_MAPPING,
			  start, kind == HOOK_SBRK ? size : roundup(size, settings.page_size));
	return CALL_IS_DONE;
}

// A library that was put into a running process has no thread-local storage, so it keeps the latest
// stacks of all threads, in memory that it does not declare as its own.
static void hold_signal_stack(uintptr_t stack)
{
	enum {
		MOST_HELD = 8192
	};
	static uintptr_t *held;
	static unsigned int count;

	if (!thread_table) {
		signal_stack = stack;
		return;
	}
	if (!LOAD(held))
		SWAP_IF(held, NULL, map_private(MOST_HELD * sizeof(*held)));
	if (LOAD(held))
		held[__atomic_fetch_add(&count, 1, __ATOMIC_RELAXED) % MOST_HELD] = stack;
}

uint64_t notes_handle_signal_stack(struct caller *caller)
{
	stack_t installed = {0};

	call_original(caller, caller->hook->original, 0);
	SYSTEM(SYS_sigaltstack, 0, &installed);
	hold_signal_stack((uintptr_t)installed.ss_sp);
	return CALL_IS_DONE;
}
