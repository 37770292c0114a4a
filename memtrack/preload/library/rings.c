// The half of session.h that gives threads their rings.
#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <sys/mman.h>

#include "preload/library/session.h"

enum {
	MAX_GUESTS = 256,
	RINGS_CHECKED = 8,
	LIVENESS_CHECK_NS = 100000000
};

static struct thread guests[MAX_GUESTS];

static bool has_ended(int32_t pid, int32_t tid)
{
	return SYSTEM(SYS_tgkill, pid, tid, 0) == -ESRCH;
}

struct thread *find_guest(void)
{
	int32_t tid = (int32_t)SYSTEM(SYS_gettid);

	// In a forked child, the thread has a new id and no guests.
	if (tid == own_thread.tid || own_thread.epoch != session->epoch) {
		if (own_thread.guests == GUESTS_UNTIL_RETURN || tid != own_thread.tid)
			own_thread.guests = GUESTS_NONE;
		return &own_thread;
	}
	for (struct thread *guest = guests; guest < guests + MAX_GUESTS; guest++)
		if (LOAD(guest->tid) == tid)
			return guest;
	for (unsigned int i = 0;; i++) {
		struct thread *guest = &guests[i % MAX_GUESTS];
		int32_t former = LOAD(guest->tid);

		if ((!former || has_ended(former, former)) && SWAP_IF(guest->tid, former, tid)) {
			*guest = (struct thread){.tid = tid, .stack_top = own_thread.stack_top};
			return guest;
		}
	}
}

static bool recorder_is_there(void)
{
	const uint32_t *lock_word = (const uint32_t *)&session->control->alive;

	if (!(LOAD(*lock_word) & FUTEX_OWNER_DIED) && !LOAD(session->control->closed))
		return true;
	STORE(session->state, SESSION_OFF);
	return false;
}

static bool await_tail(struct ring *ring, uint64_t wanted)
{
	const struct timespec timeout = {0, LIVENESS_CHECK_NS};

	while ((int64_t)((ring->known_tail = LOAD(ring->tail)) - wanted) < 0) {
		if (!recorder_is_there())
			return false;
		__atomic_store_n(&ring->is_awaited, true, __ATOMIC_SEQ_CST);
		if (!__atomic_exchange_n(&session->control->doorbell, 1, __ATOMIC_SEQ_CST))
			SYSTEM(SYS_futex, &session->control->doorbell, FUTEX_WAKE, 1);
		SYSTEM(SYS_futex, &ring->tail, FUTEX_WAIT, (uint32_t)ring->known_tail, &timeout);
	}
	return true;
}

bool ring_await_reading(struct ring *ring)
{
	return await_tail(ring, ring->head);
}

struct message *ring_make_room(struct ring *ring, size_t length)
{
	size_t offset = ring->head % RING_BYTES;

	if (offset + length > RING_BYTES) {
		struct message *padding = (struct message *)(ring->bytes + offset);

		if (!await_tail(ring, ring->head - offset))
			return NULL;
		padding->length = (uint32_t)(RING_BYTES - offset);
		padding->kind = MESSAGE_PADDING;
		message_send(ring, padding);
	}
	if (!await_tail(ring, ring->head + length - RING_BYTES))
		return NULL;
	return (struct message *)(ring->bytes + ring->head % RING_BYTES);
}

bool message_say(struct ring *ring, enum message_kind kind, uint64_t address, bool wait)
{
	struct message *message = message_begin(ring, kind, MESSAGE_UP_TO(address));

	if (!message)
		return false;
	message->address = address;
	message_send(ring, message);
	return !wait || ring_await_reading(ring);
}

// A thread frees memory after its last destructor has run, so its ring is taken over only once the
// kernel says that it has gone.
static struct ring *take_over_ring(int32_t tid)
{
	struct ring *first = LOAD(session->next_to_check) ?: LOAD(session->rings), *ring = first;

	for (int i = 0; ring && i < RINGS_CHECKED && (!i || ring != first); i++) {
		int32_t owner = LOAD(ring->owner_tid), pid = LOAD(ring->owner_pid);

		STORE(session->next_to_check, ring->next);
		if (pid && has_ended(pid, owner) && SWAP_IF(ring->owner_pid, pid, 0)) {
			if (LOAD(ring->owner_tid) == owner) {
				STORE(ring->owner_tid, tid);
				return ring;
			}
			STORE(ring->owner_pid, pid);
		}
		ring = ring->next ?: LOAD(session->rings);
	}
	return NULL;
}

// Remapping with an old size of 0 maps more of the same file, and needs no descriptor for it.
static struct ring *map_new_ring(int32_t tid)
{
	size_t index = __atomic_add_fetch(&session->area->ring_count, 1, __ATOMIC_SEQ_CST);
	size_t offset = index * PART_SIZE;
	long start = index > MAX_RINGS ? -ENOMEM
				       : SYSTEM(SYS_mremap, session->area, 0, offset + PART_SIZE,
						MREMAP_MAYMOVE);

	if (is_failure(start))
		return NULL;
	SYSTEM(SYS_munmap, start, offset);

	struct ring *ring = (struct ring *)((size_t)start + offset);

	ring->owner_tid = tid;
	do
		ring->next = LOAD(session->rings);
	while (!SWAP_IF(session->rings, ring->next, ring));
	return ring;
}

bool thread_join_session(struct thread *thread)
{
	if (LOAD(session->state) < SESSION_ON)
		session_start();
	if (LOAD(session->state) != SESSION_ON)
		return false;
	if (thread->epoch == session->epoch)
		return true;

	int32_t pid = (int32_t)SYSTEM(SYS_getpid), tid = (int32_t)SYSTEM(SYS_gettid);
	struct ring *ring = take_over_ring(tid) ?: map_new_ring(tid);

	if (!ring) {
		STORE(session->area->has_lost_events, true);
		STORE(session->state, SESSION_OFF);
		return false;
	}
	STORE(ring->owner_pid, pid);

	struct message *message = message_begin(ring, MESSAGE_OWNER, MESSAGE_UP_TO(size));

	if (!message)
		return false;
	message->address = (uint64_t)tid;
	message->size = (uint64_t)pid;
	message_send(ring, message);
	thread->ring = ring;
	thread->tid = tid;
	thread->epoch = session->epoch;
	// In another pid namespace, the recorder must look the thread up while it is alive.
	return session->own_pid == session->welcome.pid || ring_await_reading(ring);
}
