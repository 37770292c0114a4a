#include "sources/preload/library/rings.h"

#include <string.h>
#include <sys/resource.h>

#include "sources/preload/library/delivery.h"

enum {
	RINGS_SEEN = 128,
	OWNERS_CHECKED = 8, // each takes a system call
	// Under a limit on address space, large rings may take this fraction of it.
	LIMIT_SHARE = 128,
	// What all of a process's rings may hold beyond a small one for each thread. With the
	// library's own tables, that stays under the documented 16 MiB, or 4 MiB when sampling.
	EXACT_BUDGET = 15 << 20,
	SAMPLED_BUDGET = 3 << 20,
};

// A thread that may wait gets the whole ring in the end.
static size_t room_in(const struct ring *ring)
{
	return ring->capacity - (settings.never_block ? LOAD(ring->head) - LOAD(ring->tail) : 0);
}

// A little over half, so that a short thread does not make a ring grow that others have filled.
static bool has_room_of(const struct ring *ring, size_t capacity)
{
	return ring->capacity >= capacity && room_in(ring) >= capacity / 16 * 9;
}

// A thread frees memory after its last destructor has run, so its ring is taken over only once the
// kernel says that it has gone.
static struct ring *take_over_ring(int32_t tid, size_t least_capacity)
{
	struct ring *first = LOAD(session->next_to_check) ?: LOAD(session->rings), *ring = first;

	for (int seen = 0, checked = 0;
	     ring && seen < RINGS_SEEN && checked < OWNERS_CHECKED && (!seen || ring != first);
	     seen++) {
		int32_t owner = LOAD(ring->owner_tid), pid = LOAD(ring->owner_pid);
		bool suits = pid && has_room_of(ring, least_capacity);

		STORE(session->next_to_check, ring->next);
		checked += suits;
		if (suits && (pid == RING_HAS_NO_OWNER || thread_has_ended(pid, owner)) &&
		    SWAP_IF(ring->owner_pid, pid, 0)) {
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

// Remapping with an old size of 0 maps more of the same file, and needs no descriptor for it. It
// starts from the last page of a recent ring, so it takes little address space even for a moment.
static struct ring *map_file_part(const struct ring *recent, uint64_t offset, size_t size)
{
	uint64_t known_end = recent ? recent->file_end : AREA_SIZE;
	char *end = recent ? (char *)recent + recent->size : (char *)session->area + AREA_SIZE;
	size_t lead = settings.page_size + (offset - known_end);

	// A copy of a locked mapping would be locked too.
	SYSTEM(SYS_munlock, recent ?: (void *)session->area, recent ? recent->size : AREA_SIZE);

	long start = SYSTEM(SYS_mremap, end - settings.page_size, 0, lead + size, MREMAP_MAYMOVE);

	if (is_failure(start))
		return NULL;
	SYSTEM(SYS_munmap, start, lead);
	return (struct ring *)((size_t)start + lead);
}

static void note_last_ring(struct ring *ring)
{
	struct ring *last;

	do
		last = LOAD(session->last_in_file);
	while ((!last || last->index < ring->index) && !SWAP_IF(session->last_in_file, last, ring));
}

static struct ring *map_new_ring(int32_t tid, enum ring_size size)
{
	struct ring_layout layout = ring_layout_of(settings.max_frames, size);
	uint8_t *sizes = session->area->ring_sizes;
	struct ring *ring = NULL;
	uint64_t offset;
	uint32_t index;

	// It is mapped before its place is claimed, so that a failure leaves no hole in the file.
	while (!ring) {
		// Anew for each try: all that lies after it is mapped too for a moment, and many
		// threads may be doing this at once.
		const struct ring *recent = LOAD(session->last_in_file);

		offset = recent ? recent->file_end : AREA_SIZE;
		index = recent ? recent->index + 1 : 0;
		for (; index < MAX_RINGS && LOAD(sizes[index]); index++)
			offset += ring_layout_of(settings.max_frames, sizes[index]).size;
		if (index == MAX_RINGS || offset + layout.size > settings.file_size ||
		    !(ring = map_file_part(recent, offset, layout.size)))
			return NULL;
		if (!SWAP_IF(sizes[index], RING_ABSENT, size)) {
			SYSTEM(SYS_munmap, ring, layout.size);
			ring = NULL;
		}
	}
	ring->bytes = (uint8_t *)ring + layout.bytes_offset;
	ring->sent_stacks = (uint64_t *)((char *)ring + layout.sent_offset);
	ring->frames = (uint64_t *)((char *)ring + layout.frames_offset);
	// Samples are too rare to gain from it.
	if (size >= RING_LARGE && settings.max_frames && !settings.sample_bytes)
		ring->known_stacks = (void *)((char *)ring + layout.known_offset);
	ring->capacity = (uint32_t)layout.capacity;
	ring->sent_mask = (uint32_t)((layout.frames_offset - layout.sent_offset) / 8 - 2);
	ring->owner_tid = tid;
	ring->epoch = session->epoch;
	ring->index = index;
	ring->size = layout.size;
	ring->file_end = offset + layout.size;
	note_last_ring(ring);
	do
		ring->next = LOAD(session->rings);
	while (!SWAP_IF(session->rings, ring->next, ring));
	return ring;
}

static bool take_from_budget(uint64_t bytes)
{
	struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
	uint64_t budget = settings.sample_bytes ? SAMPLED_BUDGET : EXACT_BUDGET;

	SYSTEM(SYS_prlimit64, 0, RLIMIT_AS, 0, &limit);
	budget = MIN(budget, MIN(limit.rlim_cur / LIMIT_SHARE, settings.file_size / 2));
	for (uint64_t taken; (taken = LOAD(session->large_ring_bytes)) + bytes <= budget;)
		if (SWAP_IF(session->large_ring_bytes, taken, taken + bytes))
			return true;
	return false;
}

// Settles for a smaller size when the budget runs short, if that holds more than `present` bytes.
static struct ring *get_larger_ring(int32_t tid, enum ring_size size, size_t present)
{
	for (; size > RING_SMALL; size--) {
		struct ring_layout layout = ring_layout_of(settings.max_frames, size);
		// A sampling thread never touches the known stacks.
		size_t unused =
			settings.sample_bytes ? layout.bytes_offset - layout.known_offset : 0;

		if (layout.capacity <= present)
			break;

		struct ring *ring = take_over_ring(tid, layout.capacity);

		if (ring)
			return ring;
		if (take_from_budget(layout.size - unused))
			return map_new_ring(tid, size);
	}
	return NULL;
}

// Samples are few, so their small budget is shared among more threads.
static enum ring_size size_after(const struct ring *ring)
{
	if (ring->capacity >= LARGE_RING_BYTES)
		return RING_HUGE;
	return settings.sample_bytes && ring->capacity < MEDIUM_RING_BYTES ? RING_MEDIUM
									   : RING_LARGE;
}

// Short-lived threads would each add to the backlog of the same ring, and end before they had moved
// to a larger one.
static struct ring *get_first_ring(int32_t tid)
{
	struct ring *ring = take_over_ring(tid, 0) ?: map_new_ring(tid, RING_SMALL);
	struct ring *roomier = NULL;

	// Once the budget is spent, one with twice the room will do.
	if (ring && !has_room_of(ring, MIN(ring->capacity, MEDIUM_RING_BYTES)))
		roomier = get_larger_ring(tid, RING_MEDIUM, 0)
				  ?: take_over_ring(tid,
						    4 * (room_in(ring) + sizeof(struct message)));
	if (roomier)
		STORE(ring->owner_pid, RING_HAS_NO_OWNER);
	return roomier ?: ring;
}

static bool has_joined(const struct thread *thread)
{
	return thread->epoch == session->epoch;
}

// Returns whether the lane has a new ring, whose owner the recorder has yet to be told.
static bool renew_ring(struct thread *thread, uint8_t number, int32_t pid)
{
	if (!has_joined(thread)) {
		memset(thread->rings, 0, sizeof(thread->rings));
		thread->tid = (int32_t)SYSTEM(SYS_gettid);
		thread->epoch = session->epoch;
	}

	struct ring *former = thread->rings[number], *ring = NULL;

	if (former && !former->is_crowded)
		return false;
	if (!former && LOAD(session->rings))
		STORE(session->has_many_writers, true);
	// A thread that may not wait needs room for a burst from the start. Only the first gets
	// it, or idle threads would use up the budget. But any may describe much of Python's code.
	if (former)
		ring = get_larger_ring(thread->tid, size_after(former), former->capacity);
	else if (settings.never_block && (!LOAD(session->rings) || settings.python))
		ring = get_larger_ring(thread->tid, LOAD(session->rings) ? RING_MEDIUM : RING_LARGE,
				       0);
	if (former) {
		former->is_crowded = former->may_grow = false;
		if (ring)
			STORE(former->owner_pid, RING_HAS_NO_OWNER);
	} else if (!ring) {
		ring = get_first_ring(thread->tid);
	}
	if (!ring)
		return false;
	ring->is_crowded = false;
	ring->may_grow =
		ring->capacity < (settings.never_block ? HUGE_RING_BYTES : LARGE_RING_BYTES);
	ring->alarm_level = ring->capacity / 4 *
			    (settings.never_block ? 2
			     : ring->may_grow     ? 3
						  : 4);
	STORE(ring->owner_pid, pid);
	thread->rings[number] = ring;
	return true;
}

COLD struct ring *lane_prepare(struct thread *thread, uint8_t number, bool is_for_event)
{
	if (!session_resume() || !session_has_recorder())
		return NULL;
	if (number >= MAX_LANES) {
		if (is_for_event)
			session_count_loss(LOSS_TOO_DEEP);
		return NULL;
	}

	uint64_t signals = block_signals();
	int32_t pid = (int32_t)SYSTEM(SYS_getpid);
	bool is_new = renew_ring(thread, number, pid);
	struct ring *ring = thread->rings[number];

	restore_signals(signals);
	if (!ring && is_for_event)
		session_count_loss(LOSS_NO_MEMORY);
	if (!is_new)
		return ring;

	struct message *message = message_begin(ring, MESSAGE_OWNER, MESSAGE_UP_TO(other));

	if (!message) {
		thread->rings[number] = NULL;
		STORE(ring->owner_pid, RING_HAS_NO_OWNER);
		return NULL;
	}
	message->address = (uint64_t)thread->tid;
	message->size = (uint64_t)pid;

	// By the time that the recorder looks, the rings may have grown and hidden an earlier peak.
	struct rusage usage = {0};

	SYSTEM(SYS_getrusage, RUSAGE_THREAD, &usage);
	message->stack = (uint64_t)usage.ru_maxrss << 10;
	message->other = LOAD(session->last_in_file)->file_end;
	// The area and this ring are mostly or wholly untouched.
	message->other -= MIN(message->other, AREA_SIZE + (ring->head ? 0 : ring->size));
	message_send(ring, message);
	// In another pid namespace, the recorder must look the thread up while it is alive.
	if (session->own_pid != settings.pid)
		ring_await_reading(ring);
	return ring;
}

void rings_before_fork(const struct thread *thread)
{
	for (int i = 0; has_joined(thread) && i < MIN(thread->busy_lanes, MAX_LANES); i++)
		if (thread->rings[i])
			SYSTEM(SYS_madvise, thread->rings[i], thread->rings[i]->size, MADV_DOFORK);
}

// The child gets a private copy of the header, which is all that a writer reads.
void rings_after_fork(const struct thread *thread, bool is_child)
{
	for (int i = 0; i < MIN(thread->busy_lanes, MAX_LANES); i++) {
		struct ring *ring = thread->rings[i];

		if (!ring || !is_readable((uintptr_t)ring))
			continue;
		if (!is_child) {
			SYSTEM(SYS_madvise, ring, ring->size, MADV_DONTFORK);
			continue;
		}

		struct ring header = *ring;

		SYSTEM(SYS_mmap, ring, header.size, PROT_READ | PROT_WRITE,
		       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1);
		*ring = header;
	}
}
