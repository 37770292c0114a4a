#include "bpf/ring.h"

#include <errno.h>
#include <linux/bpf.h>
#include <sched.h>
#include <sys/mman.h>

// Producers read the consumer's position for each record, so it is published seldom.
enum {
	PUBLISH_STEP = 256 << 10,
	CACHE_LINE = 64,
	PREFETCH_DISTANCE = 2048
};

// The data is mapped twice in a row, so that no record wraps.
static size_t producer_size(void)
{
	return (size_t)getpagesize() + 2 * (size_t)RING_SIZE;
}

int ring_open(struct ring *ring, int map)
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

void ring_close(struct ring *ring)
{
	if (ring->consumer)
		munmap(ring->consumer, (size_t)getpagesize());
	if (ring->producer)
		munmap((void *)ring->producer, producer_size());
}

void ring_drain(struct ring *ring, void (*visit)(void *context, const struct record *record),
		void *context)
{
	uint64_t position = *ring->consumer, published = position, fetched = position;
	uint64_t end = __atomic_load_n(ring->producer, __ATOMIC_ACQUIRE);

	while (position < end) {
		const uint8_t *header = ring->data + (position & (RING_SIZE - 1));
		uint32_t length = __atomic_load_n((const uint32_t *)header, __ATOMIC_ACQUIRE);

		if (length & BPF_RINGBUF_BUSY_BIT) {
			sched_yield(); // its writer is in the kernel, and about to finish
			continue;
		}
		position += roundup((length & ~BPF_RINGBUF_DISCARD_BIT) + BPF_RINGBUF_HDR_SZ, 8);
		// The bytes are in another CPU's cache, and a walk would wait for each in turn.
		for (fetched = MAX(fetched, position);
		     fetched < MIN(position + PREFETCH_DISTANCE, end); fetched += CACHE_LINE)
			__builtin_prefetch(ring->data + (fetched & (RING_SIZE - 1)));
		if (!(length & BPF_RINGBUF_DISCARD_BIT))
			visit(context, (const struct record *)(header + BPF_RINGBUF_HDR_SZ));
		if (position - published >= PUBLISH_STEP || position == end) {
			published = position;
			__atomic_store_n(ring->consumer, position, __ATOMIC_RELEASE);
		}
	}
}
