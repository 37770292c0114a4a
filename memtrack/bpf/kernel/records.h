// Writes records to the ring, with stacks where they have them.
#pragma once

// One ring for all CPUs, so that its order is the order of events. The recorder polls it.
#ifdef DIRECT
#include "bpf/kernel/direct_ring.h"
#else
#include "bpf/kernel/ring_buffer.h"
#endif

static __always_inline void count_lost(void)
{
	struct shared_state *state = shared_state();

	if (state)
		__sync_fetch_and_add(&state->lost, 1);
}

static __always_inline void output(void *record, __u64 size)
{
	if (!ring_write(record, size))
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
	__u64 size = CURRENT_FIELD(task, sas_ss_size);

	return size && sp - CURRENT_FIELD(task, sas_ss_sp) <= size;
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
		if (!must_hold && !settings.remote_stacks && !is_on_signal_stack(record->sp) &&
		    ring_write_with_stack(record, thread->stack_top - record->sp))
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
