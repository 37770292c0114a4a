// Writes records to the ring, with stacks where they have them.
#pragma once

// One ring for all CPUs, so that its order is the order of events. The recorder polls it.
#ifdef DIRECT
#include "sources/uprobes/kernel/direct_ring.h"
#else
#include "sources/uprobes/kernel/ring_buffer.h"
#endif

static __always_inline void count_lost(const enum loss cause)
{
	struct shared_state *state = shared_state();

	if (state)
		__sync_fetch_and_add(&state->lost[cause], 1);
}

static __always_inline void output(void *record, __u64 size)
{
	if (!ring_write(record, size))
		count_lost(LOSS_RING_FULL);
}

__noinline int emit_small(__u32 kind, __u32 tid, __u32 function, __u64 address)
{
	struct record record = {kind, 0, function, tid, bpf_ktime_get_ns(), address};

	// The hold comes first: the recorder may act on the record at once.
	if ((kind >= RECORD_LOADER || (!settings.never_block && ring_is_crowded())) &&
	    hold_thread(tid))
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

// How much of the stack above `sp` can be copied, up to `wanted`.
__noinline __u64 readable_stack(__u64 sp, __u64 wanted)
{
	enum {
		STEP = 4096,
		MOST_OF_UNKNOWN_STACK = 64 << 10
	};
	__u64 end = (sp | (STEP - 1)) + 1;
	char byte;

	if (wanted > MAX_STACK_COPY)
		wanted = MOST_OF_UNKNOWN_STACK;
#pragma nounroll
	for (int i = 0; i < MAX_STACK_COPY / STEP; i++, end += STEP)
		if (end - sp >= wanted || bpf_probe_read_user(&byte, 1, (void *)end))
			break;
	return end - sp < wanted ? end - sp : wanted;
}

// Whenever the live stack cannot be copied whole (it is huge, has a page that is not resident, is a
// coroutine's or a signal stack, or the ring is crowded), the thread is held and the recorder reads
// the stack itself. That is slower, but leaves no case in which a stack is cut for lack of room.
// A thread that may not be held has as much copied as can be.
static __always_inline void emit_call(struct call_record *record, const struct thread_state *thread)
{
	struct shared_state *state = shared_state();
	bool may_hold = !settings.never_block && !thread->is_loose;
	bool must_hold = ring_is_crowded() || (record->head.flags & RECORD_UNMEASURED);

	record->head.time_ns = bpf_ktime_get_ns();
	if (state && state->want_stacks && record->head.kind != RECORD_MUNMAP) {
		__u64 size = thread->stack_top - record->sp;

		record->head.flags |= RECORD_HAS_STACK;
		if (!may_hold)
			size = readable_stack(record->sp, size);
		else if (must_hold || settings.remote_stacks || is_on_signal_stack(record->sp))
			size = ~0ULL;
		if (ring_write_with_stack(record, size))
			return;
		must_hold = true;
	}
	if (must_hold && may_hold && hold_thread(record->head.tid))
		record->head.flags |= RECORD_HELD;
	output(record, sizeof(*record));
}

static __always_inline __u64 read_register(const void *registers, __u32 index)
{
	__u64 value = 0;

	bpf_probe_read_kernel(&value, sizeof(value), registers + index * sizeof(value));
	return value;
}
