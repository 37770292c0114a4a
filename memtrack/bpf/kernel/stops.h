// On arm64 a system call's result replaces its first argument, and ptrace does not show the copy
// that the kernel keeps. The recorder needs it to restart a call; see interruption.h.
#pragma once

#include "bpf/kernel/threads.h"

#ifdef __TARGET_ARCH_arm64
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
