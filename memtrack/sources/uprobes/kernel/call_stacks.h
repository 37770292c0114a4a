// The allocator calls that a thread has under way.
//
// A thread may leave such a call for another stack and come back later, as coroutines and handlers
// on a signal stack do. Its calls are then parked until a thread of the process is on their stack.
#pragma once

#include "sources/uprobes/kernel/records.h"

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, HASH_FLAGS);
	__uint(max_entries, MAX_PARKED_STACKS);
	__type(key, __u64);
	__type(value, struct call_stack);
} parked_stacks SEC(".maps");

#define STACK_REACH (1ULL << STACK_REACH_BITS)

static __always_inline struct call *call_at(struct thread_state *thread, __u64 index)
{
	struct call *call = NULL;

	KEEP_IN_REGISTER(index);
	if (index < MAX_CALL_DEPTH) {
		// Or the address is worked out before the check, which old verifiers refuse.
		KEEP_IN_REGISTER(index);
		call = &thread->stack.calls[index];
	}
	// Or callers test a copy of the index in place of the pointer.
	KEEP_IN_REGISTER(call);
	return call;
}

// Read afresh each time, so that the verifier does not follow each depth as a path of its own.
static __always_inline struct call *innermost_call(struct thread_state *thread)
{
	return call_at(thread, (__u64) * (volatile __u32 *)&thread->stack.depth - 1);
}

static __always_inline bool is_same_stack(const struct thread_state *thread, __u64 a, __u64 b)
{
	if (is_on_signal_stack(a) != is_on_signal_stack(b))
		return false;
	return a - b < STACK_REACH || b - a < STACK_REACH ||
	       (thread->stack_top - a < MAX_STACK_COPY && thread->stack_top - b < MAX_STACK_COPY);
}

static __always_inline __u64 parking_key(__u64 frame)
{
	struct task_struct *task = current_task();

	return (frame >> STACK_REACH_BITS) ^ (__u64)BPF_CORE_READ(task, mm) * 0x9e3779b97f4a7c15ULL;
}

static __always_inline void park(struct thread_state *thread, struct shared_state *state)
{
	__u64 key = parking_key(thread->stack.calls[0].frame);

	if (bpf_map_update_elem(&parked_stacks, &key, &thread->stack, BPF_ANY))
		count_lost(LOSS_TOO_DEEP);
	else
		__sync_fetch_and_add(&state->parked_stacks, 1);
	thread->stack.depth = 0;
}

// Takes back the calls that are parked near `place`, if `frame` is inside them.
static __always_inline bool unpark(struct thread_state *thread, struct shared_state *state,
				   __u64 place, __u64 frame)
{
	__u64 key = parking_key(place);
	const struct call_stack *parked = bpf_map_lookup_elem(&parked_stacks, &key);

	if (!parked || parked->calls[0].frame - frame >= STACK_REACH)
		return false;
	bpf_probe_read_kernel(&thread->stack, sizeof(*parked), parked);
	if (!bpf_map_delete_elem(&parked_stacks, &key))
		__sync_fetch_and_add(&state->parked_stacks, -1);
	return true;
}

__noinline int switch_calls(__u32 tid, __u64 frame)
{
	struct thread_state *thread = find_thread(tid);
	struct shared_state *state = shared_state();

	if (!thread || !state)
		return 0;
	if (thread->stack.depth && !is_same_stack(thread, thread->stack.calls[0].frame, frame))
		park(thread, state);
	if (!thread->stack.depth && state->parked_stacks && !unpark(thread, state, frame, frame))
		unpark(thread, state, frame + STACK_REACH, frame);
	return 0;
}

static __always_inline bool has_parked_calls(void)
{
	const struct shared_state *state = shared_state();

	return state && state->parked_stacks;
}

// Makes the thread's calls those of the stack that `frame` is on.
static __always_inline void follow_stack(struct thread_state *thread, __u32 tid, __u64 frame)
{
	if (thread->stack.depth ? thread->stack.calls[0].frame != frame : has_parked_calls())
		switch_calls(tid, frame);
}
