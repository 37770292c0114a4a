// Copying a large stack is several times faster when the ring's memory is still in the CPU's cache.
// So while stacks are large, the recorder reads each record as it arrives, and moves an empty ring
// back to its start. This keeps a second CPU busy.
#include "sources/uprobes/ring.h"

#include <errno.h>
#include <linux/bpf.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/random.h>

// Producers read the consumer's position for each record, so it is published seldom.
enum {
	PUBLISH_STEP = 256 << 10,
	CACHED_BYTES = 128 << 10,
	CACHE_LINE = 64,
	PREFETCH_DISTANCE = 2048
};

// The data is mapped twice in a row, so that no record wraps.
static size_t producer_size(void)
{
	return (size_t)getpagesize() + 2 * (size_t)RING_SIZE;
}

static int open_ring_buffer(struct ring *ring, int map)
{
	size_t page = (size_t)getpagesize();
	void *consumer = mmap(NULL, page, PROT_READ | PROT_WRITE, MAP_SHARED, map, 0);
	void *producer = mmap(NULL, producer_size(), PROT_READ, MAP_SHARED, map, (off_t)page);

	ring->consumer = consumer == MAP_FAILED ? NULL : consumer;
	ring->producer = producer == MAP_FAILED ? NULL : producer;
	if (!ring->consumer || !ring->producer)
		return -errno;
	ring->data = (const uint8_t *)producer + page;
	return 0;
}

static int open_direct(struct ring *ring, int map)
{
	struct direct_ring *direct =
		mmap(NULL, sizeof(*direct), PROT_READ | PROT_WRITE, MAP_SHARED, map, 0);

	if (direct == MAP_FAILED)
		return -errno;
	*ring = (struct ring){direct, (uint64_t *)&direct->consumer,
			      (const uint64_t *)&direct->producer, direct->data};
	return getrandom(&direct->salt, sizeof(direct->salt), GRND_INSECURE) < 0 ? -errno : 0;
}

int ring_open(struct ring *ring, int map, bool direct)
{
	return direct ? open_direct(ring, map) : open_ring_buffer(ring, map);
}

void ring_close(struct ring *ring)
{
	if (ring->direct) {
		munmap(ring->direct, sizeof(*ring->direct));
		return;
	}
	if (ring->consumer)
		munmap(ring->consumer, (size_t)getpagesize());
	if (ring->producer)
		munmap((void *)ring->producer, producer_size());
}

struct entry {
	size_t room;                 // 0 while it is being written
	const struct record *record; // NULL if it was discarded
};

static struct entry entry_at(const struct ring *ring, uint64_t position)
{
	const uint8_t *start = ring->data + (position & (RING_SIZE - 1));

	if (ring->direct) {
		const struct direct_header *header = (const struct direct_header *)start;

		if (__atomic_load_n(&header->seal, __ATOMIC_ACQUIRE) !=
		    (position ^ ring->direct->salt))
			return (struct entry){0};
		return (struct entry){direct_room(header->size),
				      header->is_discarded ? NULL
							   : (const struct record *)(header + 1)};
	}

	uint32_t length = __atomic_load_n((const uint32_t *)start, __ATOMIC_ACQUIRE);

	if (length & BPF_RINGBUF_BUSY_BIT)
		return (struct entry){0};
	return (struct entry){roundup((length & ~BPF_RINGBUF_DISCARD_BIT) + BPF_RINGBUF_HDR_SZ, 8),
			      length & BPF_RINGBUF_DISCARD_BIT
				      ? NULL
				      : (const struct record *)(start + BPF_RINGBUF_HDR_SZ)};
}

// Copying a large stack is several times faster into memory that is still in the CPU's cache. So an
// empty ring starts its next lap at once, unless a producer gets in first.
static void rewind_if_empty(struct ring *ring, uint64_t position)
{
	uint64_t used = position % RING_SIZE, next_lap = position - used + RING_SIZE;

	if (ring->direct && used >= CACHED_BYTES &&
	    __sync_bool_compare_and_swap(&ring->direct->producer, position, next_lap))
		ring->skipped += next_lap - position;
}

bool ring_has_records(const struct ring *ring)
{
	return __atomic_load_n(ring->producer, __ATOMIC_RELAXED) != *ring->consumer + ring->skipped;
}

uint64_t ring_end(const struct ring *ring)
{
	return __atomic_load_n(ring->producer, __ATOMIC_ACQUIRE);
}

static void publish(struct ring *ring, uint64_t position)
{
	__atomic_store_n(ring->consumer, position - ring->skipped, __ATOMIC_RELEASE);
}

uint64_t ring_drain(struct ring *ring, uint64_t at_least, uint64_t time_ns,
		    void (*visit)(void *context, const struct record *record), void *context)
{
	uint64_t position = *ring->consumer + ring->skipped, published = position,
		 fetched = position;
	uint64_t end = ring_end(ring);

	while (position < end) {
		struct entry entry = entry_at(ring, position);

		if (!entry.room) {
			sched_yield(); // its writer is in the kernel, and about to finish
			continue;
		}
		if (position >= at_least && entry.record && entry.record->time_ns >= time_ns) {
			publish(ring, position);
			return entry.record->time_ns;
		}
		position += entry.room;
		// The bytes are in another CPU's cache, and a walk would wait for each in turn.
		for (fetched = MAX(fetched, position);
		     fetched < MIN(position + PREFETCH_DISTANCE, end); fetched += CACHE_LINE)
			prefetch(ring->data + (fetched & (RING_SIZE - 1)));
		if (entry.record)
			visit(context, entry.record);
		if (position - published >= PUBLISH_STEP || position == end)
			publish(ring, published = position);
		ring->records++;
	}
	rewind_if_empty(ring, position);
	return UINT64_MAX;
}
