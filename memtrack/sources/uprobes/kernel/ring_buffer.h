// The ring as the kernel's ring buffer.
#pragma once

#include "sources/uprobes/kernel/threads.h"

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, RING_SIZE);
} ring SEC(".maps");

static __always_inline bool ring_is_crowded(void)
{
	return bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) > RING_WATERMARK;
}

static __always_inline bool ring_write(void *record, __u64 size)
{
	return !bpf_ringbuf_output(&ring, record, size, BPF_RB_NO_WAKEUP);
}

// A reservation's size must be a constant, so stacks are rounded up to a few sizes.
static __always_inline bool copy_stack_into(const struct call_record *fields, __u64 size,
					    const __u64 room)
{
	struct call_record *record = bpf_ringbuf_reserve(&ring, sizeof(*record) + room, 0);

	if (!record)
		return false;
	*record = *fields;
	record->stack_size = size;
	// The next record mostly starts in this cache line. Asking for it now overlaps the waits.
	record->stack[room - 1] = 0;
	KEEP_IN_REGISTER(size);
	if (size > room || bpf_probe_read_user(record->stack, size, (void *)fields->sp)) {
		bpf_ringbuf_discard(record, BPF_RB_NO_WAKEUP);
		return false;
	}
	bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP);
	return true;
}

// The steps are fine at first, since gaps in the ring defeat the processor's prefetching.
static __always_inline bool ring_write_with_stack(const struct call_record *fields, __u64 size)
{
#define COPY_IF_IT_FITS(room)                                                                      \
	if (size <= (room))                                                                        \
	return copy_stack_into(fields, size, room)
	if (size <= 1024) {
		COPY_IF_IT_FITS(256);
		COPY_IF_IT_FITS(384);
		COPY_IF_IT_FITS(512);
		COPY_IF_IT_FITS(768);
		return copy_stack_into(fields, size, 1024);
	}
	COPY_IF_IT_FITS(1536);
	COPY_IF_IT_FITS(2560);
	COPY_IF_IT_FITS(4 << 10);
	COPY_IF_IT_FITS(8 << 10);
	COPY_IF_IT_FITS(16 << 10);
	COPY_IF_IT_FITS(40 << 10);
	COPY_IF_IT_FITS(96 << 10);
	COPY_IF_IT_FITS(MAX_STACK_COPY);
#undef COPY_IF_IT_FITS
	return false;
}
