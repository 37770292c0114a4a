// The ring as plain memory. Unlike the kernel's ring buffer it takes no lock and no helper call,
// and a record can have any size.
#pragma once

#include "sources/uprobes/kernel/threads.h"

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(__u32));
	__uint(value_size, sizeof(struct direct_ring));
} ring SEC(".maps");

static __always_inline struct direct_ring *direct_ring(void)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(&ring, &zero);
}

static __always_inline bool ring_is_crowded(void)
{
	const volatile struct direct_ring *state = direct_ring();

	return !state || (__s64)(state->admitted - state->consumer) > RING_WATERMARK;
}

// A position cannot be given back, so room is claimed first. NULL if there is none.
static __always_inline struct direct_header *reserve(__u64 size, __u64 *seal)
{
	struct direct_ring *state = direct_ring();

	if (!state)
		return NULL;

	__u64 room = direct_room(size);
	__u64 end = __sync_fetch_and_add(&state->admitted, room) + room;

	if ((__s64)(end - *(volatile __u64 *)&state->consumer) > RING_SIZE) {
		__sync_fetch_and_sub(&state->admitted, room);
		return NULL;
	}

	__u64 position = __sync_fetch_and_add(&state->producer, room);
	struct direct_header *header =
		(void *)&state->data[position & (RING_SIZE - DIRECT_ALIGNMENT)];

	*seal = position ^ state->salt;
	header->size = size;
	header->is_discarded = false;
	return header;
}

static __always_inline void commit(struct direct_header *header, __u64 seal)
{
	barrier();
#ifdef __TARGET_ARCH_x86
	// Stores keep their order here, and a locked one would wait for the whole record's.
	*(volatile __u64 *)&header->seal = seal;
#else
	__sync_lock_test_and_set(&header->seal, seal);
#endif
}

// `size` is a constant, and a multiple of 8.
static __always_inline bool ring_write(const void *record, const __u64 size)
{
	__u64 seal;
	struct direct_header *header = reserve(size, &seal);

	if (!header)
		return false;
	__builtin_memcpy((__u64 *)(header + 1), (const __u64 *)record, size);
	commit(header, seal);
	return true;
}

static __always_inline bool ring_write_with_stack(const struct call_record *fields, __u64 size)
{
	KEEP_IN_REGISTER(size);
	if (size > MAX_STACK_COPY)
		return false;
	KEEP_IN_REGISTER(size);

	__u64 seal;
	struct direct_header *header = reserve(sizeof(*fields) + size, &seal);

	if (!header)
		return false;

	struct call_record *record = (void *)(header + 1);

	*record = *fields;
	record->stack_size = size;

	bool copied = !bpf_probe_read_user(record->stack, size, (void *)fields->sp);

	header->is_discarded = !copied;
	commit(header, seal);
	return copied;
}
