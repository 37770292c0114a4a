// Writes records to the ring, with stacks where they have them.
#pragma once

#include "bpf/kernel/threads.h"

// One ring for all CPUs, so that its order is the order of events. The recorder polls it.
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, RING_SIZE);
} ring SEC(".maps");

static __always_inline bool ring_is_crowded(void)
{
	return bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) > RING_WATERMARK;
}

static __always_inline void count_lost(void)
{
	struct shared_state *state = shared_state();

	if (state)
		__sync_fetch_and_add(&state->lost, 1);
}

static __always_inline void output(void *record, __u64 size)
{
	if (bpf_ringbuf_output(&ring, record, size, BPF_RB_NO_WAKEUP))
		count_lost();
}

__noinline int emit_small(__u32 kind, __u32 tid, __u32 function, __u64 address)
{
	struct record record = {kind, 0, function, tid, bpf_ktime_get_ns(), address};

	// The hold comes first: the recorder may act on the record at once.
	if ((kind >= RECORD_LOADER || ring_is_crowded()) && hold_thread())
		record.flags = RECORD_HELD;
	output(&record, sizeof(record));
	return 0;
}

static __always_inline bool is_on_signal_stack(__u64 sp)
{
	struct task_struct *task = current_task();
	__u64 size = BPF_CORE_READ(task, sas_ss_size);

	return size && sp - BPF_CORE_READ(task, sas_ss_sp) <= size;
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
static __always_inline bool copy_stack(const struct call_record *fields, __u64 size)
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

// Whenever the live stack cannot be copied whole (it is huge, has a page that is not resident, is a
// coroutine's or a signal stack, or the ring is crowded), the thread is held and the recorder reads
// the stack itself. That is slower, but leaves no case in which a stack is cut for lack of room.
static __always_inline void emit_call(struct call_record *record, const struct thread_state *thread)
{
	struct shared_state *state = shared_state();
	bool must_hold = ring_is_crowded() || (record->head.flags & RECORD_UNMEASURED);

	record->head.time_ns = bpf_ktime_get_ns();
	if (state && state->want_stacks && record->head.kind != RECORD_MUNMAP) {
		record->head.flags |= RECORD_HAS_STACK;
		if (!must_hold && !remote_stacks && !is_on_signal_stack(record->sp) &&
		    copy_stack(record, thread->stack_top - record->sp))
			return;
		must_hold = true;
	}
	if (must_hold && hold_thread())
		record->head.flags |= RECORD_HELD;
	output(record, sizeof(*record));
}

static __always_inline __u64 read_register(const void *registers, __u32 index)
{
	__u64 value = 0;

	bpf_probe_read_kernel(&value, sizeof(value), registers + index * sizeof(value));
	return value;
}
