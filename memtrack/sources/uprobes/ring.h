// Reads the ring, of either kind. Unlike libbpf's reader it can stop at a known point, which is
// what makes "everything before this fork, exec or dlclose has been read" true.
#pragma once

#include "sources/uprobes/protocol.h"
#include "util/base.h"

struct ring {
	struct direct_ring *direct; // NULL for the kernel's ring buffer
	uint64_t *consumer;
	const uint64_t *producer;
	const uint8_t *data;
	uint64_t skipped; // bytes of the direct ring that were passed over, and so never consumed
	uint64_t records; // how many have been read
};

// 0 or a negative errno.
int ring_open(struct ring *ring, int map, bool direct);
void ring_close(struct ring *ring);
// The position after the records that have been reserved so far.
uint64_t ring_end(const struct ring *ring);
// Visits the records up to the position `at_least`, and then those that had been reserved when it
// was called, until one is from `time_ns` or later. Returns that one's time, or UINT64_MAX.
uint64_t ring_drain(struct ring *ring, uint64_t at_least, uint64_t time_ns,
		    void (*visit)(void *context, const struct record *record), void *context);
// Whether any record waits.
bool ring_has_records(const struct ring *ring);
