// What the library keeps for each thread.
//
// A preloaded library has thread-local storage. One that was put into a running process has none,
// because the loader does not know of it, so it finds a thread in a table by its thread pointer.
#pragma once

#include "sources/preload/library/entry.h"
#include "sources/preload/library/system.h"
#include "sources/preload/protocol.h"

enum {
	// A signal handler that interrupts the writing of one ring uses the thread's next.
	MAX_LANES = 3,
	// In `last_block`: the call also gave a block up.
	LAST_BLOCK_RELEASED = 1,
};

// The hooked call that a thread is in. Calls that it makes are the allocator's own.
struct mark {
	const struct caller *caller; // NULL for none
	uint64_t new_size;           // not 0 in an operator new, which may run the new-handler
};

enum guests {
	GUESTS_NONE,
	GUESTS_UNTIL_RETURN,
	GUESTS_ALWAYS
};

struct thread {
	uintptr_t pointer; // in the table, the thread pointer; else OWN_THREAD_STATE_MARK
	union {
		uint64_t countdown;  // bytes until the next one that is sampled
		uint64_t inner_size; // in a leak check, which never samples; see notes.c
	};
	struct mark mark;
	uint8_t busy_lanes;
	// After vfork or CLONE_VM, another process may be running with this thread's pointer.
	uint8_t guests;
	bool has_left_calls; // by longjmp or for another coroutine, which may come back to them
	bool is_unwinding;   // an exception has passed the library, and may come by again
	uint32_t epoch;      // of the session that the rings belong to
	struct ring *rings[MAX_LANES];
	uintptr_t stack_low, stack_high; // known to be readable
	uint64_t entry_pc;               // of the frame at stack_high
	uintptr_t stack_top;
	uint64_t random;
	uint64_t last_block;   // of its latest allocator call; see python_pool.c and notes.c
	uint16_t random_epoch; // the low bits
	int32_t tid;
	const int32_t *tid_word; // where libc keeps the id; tells a new thread at the same pointer
};

_Static_assert(sizeof(struct thread) == 1 << THREAD_SLOT_SHIFT &&
		       offsetof(struct thread, countdown) == THREAD_COUNTDOWN_OFFSET,
	       "trampolines index the table");

extern __thread struct thread local_thread;
extern struct thread *thread_table; // NULL in a preloaded library
extern uint32_t thread_table_bits;

static inline uintptr_t thread_pointer(void)
{
	uintptr_t pointer;

#ifdef __aarch64__
	__asm__("mrs %0, tpidr_el0" : "=r"(pointer));
#else
	__asm__("mov %%fs:0, %0" : "=r"(pointer));
#endif
	return pointer;
}

struct thread *thread_find_in_table(void);
struct thread *thread_find_guest(struct thread *host);
// For a process that shares its parent's memory, whether or not its birth was seen.
struct thread *thread_as_guest(void);

// NULL if there are too many threads.
static inline struct thread *own_thread(void)
{
	if (likely(!thread_table))
		return &local_thread;

	uintptr_t pointer = thread_pointer();
	struct thread *thread = &thread_table[address_hash(pointer, thread_table_bits)];

	return likely(thread->pointer == pointer && *thread->tid_word == thread->tid)
		       ? thread
		       : thread_find_in_table();
}

static inline struct thread *current_thread(void)
{
	struct thread *thread = own_thread();

	return unlikely(thread && thread->guests) ? thread_find_guest(thread) : thread;
}

bool thread_has_ended(int32_t pid, int32_t tid);
// For a new session: makes each thread's next allocation leave the shortcut, to draw a countdown.
void threads_drop_countdowns(void);
// These two are for a library that was put into a running process.
bool threads_make_table(bool is_cramped);

static inline size_t thread_table_size(void)
{
	return sizeof(struct thread) << thread_table_bits;
}

bool threads_are_idle(void);
