// What the recorder needs to finish a call that a stop has cut short, and ptrace does not show; see
// process/interruption.h.
#pragma once

#include "sources/uprobes/kernel/threads.h"

static __always_inline struct thread_state *traced_thread(struct task_struct *task)
{
	return BPF_CORE_READ(task, ptrace) ? find_thread(task_tid((__u64)task)) : NULL;
}

static __always_inline bool sleeps_until_signalled(struct task_struct *task)
{
	return (bpf_core_field_exists(task->__state)
			? BPF_CORE_READ(task, __state)
			: BPF_CORE_READ((struct task_struct___old *)task, state)) &
	       TASK_INTERRUPTIBLE;
}

static __always_inline bool is_about_to_stop(struct task_struct *task)
{
	return (BPF_CORE_READ(task, jobctl) & JOBCTL_TRAPS) ||
	       ((pending_for_thread(task) | pending_for_process(task)) &
		~BPF_CORE_READ(task, blocked.sig[0]));
}

// Notes how long a thread had slept when a signal woke it, which is what its timeout has lost.
SEC("raw_tp/sched_switch")
int on_switch(struct bpf_raw_tracepoint_args *context)
{
	struct task_struct *previous = (void *)context->args[1], *next = (void *)context->args[2];
	struct thread_state *thread = traced_thread(previous);

	if (thread) {
		thread->asleep_since_ns = sleeps_until_signalled(previous) ? bpf_ktime_get_ns() : 0;
		thread->signal_stack = BPF_CORE_READ(previous, sas_ss_sp);
	}
	thread = traced_thread(next);
	if (thread && thread->asleep_since_ns)
		thread->woken_from_ns = is_about_to_stop(next) ? thread->asleep_since_ns : 0;
	return 0;
}

#ifdef __TARGET_ARCH_arm64
// Here a system call's result replaces its first argument, of which the kernel keeps a copy.
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, MAX_THREADS);
	__type(key, __u32);
	__type(value, struct stopped_call);
} stopped_calls SEC(".maps");

// A thread that stops tells its tracer with SIGCHLD, and so comes here itself.
SEC("raw_tp/signal_generate")
int on_stop(struct bpf_raw_tracepoint_args *context)
{
	if ((int)context->args[0] != SIGCHLD || task_tid(context->args[2]) != settings.recorder_tid)
		return 0;

	__u32 tid = current_tid();
	struct task_struct *task = current_task();
	// The program's registers are at the top of the kernel's stack.
	struct pt_regs___kernel *regs =
		BPF_CORE_READ(task, stack) +
		(__u64)BPF_CORE_READ(task, stack_vm_area, nr_pages) * settings.page_size -
		bpf_core_type_size(struct pt_regs___kernel);
	struct stopped_call call = {BPF_CORE_READ(regs, pc), BPF_CORE_READ(regs, orig_x0)};

	bpf_map_update_elem(&stopped_calls, &tid, &call, BPF_ANY);
	return 0;
}
#endif
