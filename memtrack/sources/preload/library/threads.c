#include "sources/preload/library/threads.h"

#include "record/note.h"
#include "sources/preload/library/session.h"

_Static_assert(sizeof(struct thread) == OWN_THREAD_STATE_SIZE, "the leak check leaves this out");

enum {
	MAX_GUESTS = 256,
	MAX_PROBES = 256,
	TABLE_BITS = 16,
	CRAMPED_TABLE_BITS = 14,
	GROUP_SLOTS = 32,
	// libc's record of a thread lies within this many bytes of the thread pointer.
	THREAD_RECORD_REACH = 2048,
};

__thread struct thread local_thread = {OWN_THREAD_STATE_MARK};
struct thread *thread_table;
uint32_t thread_table_bits;

static struct thread guests[MAX_GUESTS];
// So that a forked child need not touch the whole table.
static bool is_group_used[(1 << TABLE_BITS) / GROUP_SLOTS];

bool thread_has_ended(int32_t pid, int32_t tid)
{
	return SYSTEM(SYS_tgkill, pid, tid, 0) == -ESRCH;
}

static const int32_t *find_tid_word(uintptr_t pointer, int32_t tid)
{
#ifdef __aarch64__
	const int step = -1;
#else
	const int step = 1;
#endif
	const int32_t *word = (const int32_t *)pointer;

	for (size_t i = 0; i < THREAD_RECORD_REACH / sizeof(*word); i++, word += step) {
		if (((uintptr_t)word + (step < 0 ? 4 : 0)) % 4096 == 0 &&
		    !is_readable((uintptr_t)word & ~7UL))
			break;
		if (*word == tid)
			return word;
	}
	return NULL;
}

// The pointer comes last, so that a signal handler never finds half a thread.
static struct thread *occupy(struct thread *thread, uintptr_t pointer)
{
	uint64_t signals = block_signals();
	int32_t tid = (int32_t)SYSTEM(SYS_gettid);

	// A trampoline cannot tell a new thread from the last one at its pointer, and may have come
	// here because this call has passed that one's countdown. So the sampler carries on.
	*thread = (struct thread){.pointer = thread->pointer,
				  .countdown = settings.sample_bytes ? thread->countdown : 0,
				  .random = thread->random,
				  .random_epoch = thread->random_epoch,
				  .tid = tid};
	STORE(is_group_used[(thread - thread_table) / GROUP_SLOTS], true);
	thread->tid_word = find_tid_word(pointer, tid) ?: &thread->tid;
	STORE(thread->pointer, pointer);
	restore_signals(signals);
	return thread;
}

// Slots are never emptied, only taken over, so a search may stop at an empty one.
struct thread *thread_find_in_table(void)
{
	enum {
		BEING_OCCUPIED = 1
	};
	uintptr_t pointer = thread_pointer();
	uint32_t home = address_hash(pointer, thread_table_bits);
	uint32_t mask = (1U << thread_table_bits) - 1;

	for (uint32_t i = 0; i < MAX_PROBES; i++) {
		struct thread *thread = &thread_table[(home + i) & mask];

		if (LOAD(thread->pointer) == pointer && *thread->tid_word == thread->tid)
			return thread;
		if (SWAP_IF(thread->pointer, pointer, BEING_OCCUPIED) ||
		    SWAP_IF(thread->pointer, 0, BEING_OCCUPIED))
			return occupy(thread, pointer);
	}
	for (uint32_t i = 0; i < MAX_PROBES && !is_sandboxed; i++) {
		struct thread *thread = &thread_table[(home + i) & mask];
		uintptr_t former = LOAD(thread->pointer);

		if (former != BEING_OCCUPIED &&
		    thread_has_ended((int32_t)SYSTEM(SYS_getpid), thread->tid) &&
		    SWAP_IF(thread->pointer, former, BEING_OCCUPIED))
			return occupy(thread, pointer);
	}
	return NULL;
}

static struct thread *guest_with_id(int32_t tid, uintptr_t stack_top)
{
	for (struct thread *guest = guests; guest < guests + MAX_GUESTS; guest++)
		if (LOAD(guest->tid) == tid)
			return guest;
	for (struct thread *guest = guests; guest < guests + MAX_GUESTS; guest++) {
		int32_t former = LOAD(guest->tid);

		if ((!former || thread_has_ended(former, former)) &&
		    SWAP_IF(guest->tid, former, tid)) {
			*guest = (struct thread){.tid = tid, .stack_top = stack_top};
			return guest;
		}
	}
	return NULL;
}

struct thread *thread_find_guest(struct thread *host)
{
	int32_t tid = (int32_t)SYSTEM(SYS_gettid);

	// In a forked child, the thread has a new id and no guests.
	if (tid == host->tid || host->epoch != session->epoch) {
		if (host->guests == GUESTS_UNTIL_RETURN || tid != host->tid)
			host->guests = GUESTS_NONE;
		return host;
	}
	return guest_with_id(tid, host->stack_top);
}

struct thread *thread_as_guest(void)
{
	return guest_with_id((int32_t)SYSTEM(SYS_gettid), 0);
}

bool threads_make_table(bool is_cramped)
{
	if (thread_table)
		return true;
	thread_table_bits = is_cramped ? CRAMPED_TABLE_BITS : TABLE_BITS;

	size_t size = thread_table_size();

	thread_table = map_private(size);
	// Only the pages of the slots in use are to take memory.
	if (thread_table) {
		SYSTEM(SYS_munlock, thread_table, size);
		SYSTEM(SYS_madvise, thread_table, size, MADV_NOHUGEPAGE);
	}
	return thread_table;
}

// The first slot from this one on that a thread may have used, or NULL. It touches no other page.
static struct thread *used_slot_from(struct thread *thread)
{
	for (size_t i = (size_t)(thread - thread_table); i < (size_t)1 << thread_table_bits;
	     i += GROUP_SLOTS)
		if (is_group_used[i / GROUP_SLOTS])
			return &thread_table[i];
	return NULL;
}

void threads_drop_countdowns(void)
{
	if (!thread_table) {
		local_thread.countdown = 0;
		return;
	}
	for (struct thread *thread = thread_table; (thread = used_slot_from(thread)); thread++)
		thread->countdown = 0;
}

bool threads_are_idle(void)
{
	int32_t pid = (int32_t)SYSTEM(SYS_getpid);

	for (struct thread *thread = thread_table; (thread = used_slot_from(thread)); thread++)
		if (thread->pointer && thread->busy_lanes && !thread_has_ended(pid, thread->tid))
			return false;
	return true;
}
