// Which threads are recorded, and how one is held.
#pragma once

#include "sources/uprobes/kernel/types.h"
#include "sources/uprobes/protocol.h"

#define MAX_PID_LEVELS 33

// Hides a value from the optimiser, which may otherwise check a bound in a way that the verifier
// cannot follow.
#define KEEP_IN_REGISTER(variable) asm volatile("" : "+r"(variable))

const volatile struct kernel_settings settings SEC(SETTINGS_SECTION);

// Old kernels warn of a tracing program's hash map unless all its memory is taken up front.
#ifdef DIRECT
#define HASH_FLAGS BPF_F_NO_PREALLOC
#else
#define HASH_FLAGS 0
#endif

// The recorder adds each thread before it runs, under the id that the recorder knows it by.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, HASH_FLAGS);
	__uint(max_entries, MAX_THREADS);
	__type(key, __u32);
	__type(value, __u32);
} thread_slots SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, MAX_THREADS);
	__type(key, __u32);
	__type(value, struct thread_state);
} thread_states SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct shared_state);
} shared SEC(".maps");

// Every call costs a mispredicted return under the kernel's mitigations, so the common paths load
// fields directly where the verifier allows it.
#ifdef DIRECT
#define CURRENT_FIELD(task, field) ((task)->field)

static __always_inline struct task_struct *current_task(void)
{
	return bpf_get_current_task_btf();
}

static __always_inline __u32 global_tid(void)
{
	return current_task()->pid;
}
#else
#define CURRENT_FIELD BPF_CORE_READ

static __always_inline struct task_struct *current_task(void)
{
	return (struct task_struct *)bpf_get_current_task();
}

static __always_inline __u32 global_tid(void)
{
	return (__u32)bpf_get_current_pid_tgid();
}
#endif

static __always_inline struct shared_state *shared_state(void)
{
	__u32 zero = 0;

	return bpf_map_lookup_elem(&shared, &zero);
}

// The task's id in the recorder's namespace, or 0. A global function is verified once, by itself.
__noinline __u32 task_tid(__u64 task)
{
	struct pid *pid = BPF_CORE_READ((struct task_struct *)task, thread_pid);
	unsigned int deepest = BPF_CORE_READ(pid, level);

	for (__u64 level = 0; level < MAX_PID_LEVELS; level++) {
		KEEP_IN_REGISTER(level);
		if (level > deepest)
			break;

		struct upid *number = (void *)pid + bpf_core_field_offset(pid->numbers) +
				      level * bpf_core_type_size(struct upid);

		if (!settings.pid_namespace ||
		    BPF_CORE_READ(number, ns, ns.inum) == settings.pid_namespace)
			return BPF_CORE_READ(number, nr);
	}
	return 0;
}

static __always_inline __u32 current_tid(void)
{
	return settings.pid_namespace ? task_tid(bpf_get_current_task()) : global_tid();
}

static __always_inline struct thread_state *find_thread(__u32 tid)
{
	const struct shared_state *state = shared_state();
	__u32 hint = state ? state->slot_hints[tid % SLOT_HINTS] : 0;
	struct thread_state *thread = bpf_map_lookup_elem(&thread_states, &hint);

	if (tid && thread && thread->tid == tid)
		return thread;

	__u32 key = tid;
	const __u32 *slot = bpf_map_lookup_elem(&thread_slots, &key);

	return slot ? bpf_map_lookup_elem(&thread_states, slot) : NULL;
}

static __always_inline bool is_supervised(void)
{
	struct task_struct *task = current_task();

	return BPF_CORE_READ(task, ptrace) && !(BPF_CORE_READ(task, parent, flags) & PF_EXITING);
}

static __always_inline __u64 pending_for_thread(struct task_struct *task)
{
	return BPF_CORE_READ(task, pending.signal.sig[0]);
}

static __always_inline __u64 pending_for_process(struct task_struct *task)
{
	return BPF_CORE_READ(task, signal, shared_pending.signal.sig[0]);
}

// A stop signal cancels a pending SIGCONT, so the recorder is told to send that again.
static __always_inline bool send_stop(struct thread_state *thread)
{
	struct task_struct *task = current_task();

	if (!is_supervised())
		return false;
	thread->swallowed_continue |=
		(pending_for_thread(task) >> (SIGCONT - 1) & 1) * SWALLOWED_FROM_THREAD |
		(pending_for_process(task) >> (SIGCONT - 1) & 1) * SWALLOWED_FROM_PROCESS;
	if (bpf_send_signal_thread(SIGSTOP))
		return false;
	if (!is_supervised())
		bpf_send_signal_thread(SIGCONT);
	return true;
}

// Stops the thread before it runs again, until the recorder has caught up. SIGSTOP, since a thread
// may block every other signal; the recorder sees it through ptrace and never delivers it. If the
// recorder dies, its tripwire sends SIGCONT, unless that has already fired: hence the second look.
__noinline int hold_thread(__u32 tid)
{
	struct thread_state *thread = find_thread(tid);
	struct shared_state *state = shared_state();

	if (!thread || !state || thread->is_loose)
		return false;
	// Pairs with end_holds() in supervisor.c: either it sees the count, or this sees the flag.
	__sync_fetch_and_add(&state->holds_under_way, 1);

	bool held = !*(volatile __u32 *)&state->holds_are_over && send_stop(thread);

	__sync_fetch_and_add(&state->holds_under_way, -1);
	return held;
}
