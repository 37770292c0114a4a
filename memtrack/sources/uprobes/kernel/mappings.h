// mmap, munmap, mremap and brk, seen as system calls: the loader and some allocators make them
// without going through libc.
//
// After Linux 7.0 a raw tracepoint's program can be preempted, and the kernel then skips it for
// every other task on that CPU. The same goes for the trace events of single calls (syscalls/*).
// The raw_syscalls events still run with preemption off, so they are used wherever they can be
// attached.
#pragma once

#include "sources/uprobes/kernel/records.h"

#ifdef __TARGET_ARCH_arm64
enum {
	SYS_BRK = 214,
	SYS_MUNMAP = 215,
	SYS_MREMAP = 216,
	SYS_MMAP = 222
};
enum {
	SYSCALL_FIRST = 34,
	SYSCALL_SECOND = 1,
	SYSCALL_THIRD = 2,
	SYSCALL_FOURTH = 3,
	SYSCALL_NUMBER = 35
};
#else
enum {
	SYS_MMAP = 9,
	SYS_MUNMAP = 11,
	SYS_BRK = 12,
	SYS_MREMAP = 25
};
enum {
	SYSCALL_FIRST = 14,
	SYSCALL_SECOND = 13,
	SYSCALL_THIRD = 12,
	SYSCALL_FOURTH = 7,
	SYSCALL_NUMBER = 15
};
#endif

enum {
	MAX_ERRNO = 4095,
	MREMAP_KEEPS_OLD = 4, // MREMAP_DONTUNMAP
};

static __always_inline bool unmaps(__u64 number)
{
	return number == SYS_MUNMAP || number == SYS_MREMAP;
}

static __always_inline bool changes_mappings(__u64 number)
{
	return unmaps(number) || number == SYS_MMAP || number == SYS_BRK;
}

static __always_inline int begin_unmapping(const void *regs)
{
	__u32 tid = current_tid();
	struct record record = {RECORD_UNMAP_BEGIN, .tid = tid, .time_ns = bpf_ktime_get_ns(),
				.address = read_register(regs, SYSCALL_FIRST)};

	// Never held here: a pending signal could cut the call short. Its end will hold the thread.
	if (find_thread(tid))
		output(&record, sizeof(record));
	return 0;
}

// An allocator that maps memory has a return probe's trampoline in place of its return address.
static __always_inline void read_hijacked_returns(struct call_record *record)
{
	struct task_struct *task = current_task();
	struct return_instance *instance = BPF_CORE_READ(task, utask, return_instances);

#pragma unroll
	for (int i = 0; i < MAX_HIJACKED; i++) {
		// A tail call's instance shares its caller's trampoline.
		record->returns[i] = BPF_CORE_READ(instance, chained)
					     ? 0
					     : BPF_CORE_READ(instance, orig_ret_vaddr);
		instance = BPF_CORE_READ(instance, next);
	}
}

static __always_inline int end_system_call(const void *regs, __u64 result)
{
	__u32 number = read_register(regs, SYSCALL_NUMBER);

	if (!changes_mappings(number))
		return 0;

	__u32 tid = current_tid();
	struct thread_state *thread = find_thread(tid);

	if (!thread)
		return 0;
	if (result >= (__u64)-MAX_ERRNO)
		return emit_small(RECORD_UNMAP_FAILED, tid, 0, 0);

	struct call_record record = {
		.head = {.tid = tid, .address = result},
		.old_address = read_register(regs, SYSCALL_FIRST),
		.old_size = read_register(regs, SYSCALL_SECOND),
		.size = read_register(regs, number == SYS_MREMAP ? SYSCALL_THIRD : SYSCALL_SECOND),
		.pc = read_register(regs, REGS_PC),
		.sp = read_register(regs, REGS_SP),
		.fp = read_register(regs, REGS_FP),
		.spare = read_register(regs, REGS_SPARE),
	};

	if (number == SYS_MREMAP && (read_register(regs, SYSCALL_FOURTH) & MREMAP_KEEPS_OLD))
		record.old_size = 0;
	record.head.kind = number == SYS_MMAP     ? RECORD_MMAP
			   : number == SYS_MUNMAP ? RECORD_MUNMAP
			   : number == SYS_MREMAP ? RECORD_MREMAP
						  : RECORD_BRK;
	read_hijacked_returns(&record);
	emit_call(&record, thread);
	return 0;
}

SEC("raw_tp/sys_enter")
int on_sys_enter(struct bpf_raw_tracepoint_args *context)
{
	if (!unmaps(context->args[1]))
		return 0;
	return begin_unmapping((void *)context->args[0]);
}

SEC("raw_tp/sys_exit")
int on_sys_exit(struct bpf_raw_tracepoint_args *context)
{
	return end_system_call((void *)context->args[0], context->args[1]);
}

#ifdef DIRECT
struct system_call_event {
	__u64 header, number;
	__u64 result; // at the exit
};

SEC("tracepoint/raw_syscalls/sys_enter")
int on_unmap_event(struct system_call_event *context)
{
	if (!unmaps(context->number))
		return 0;
	return begin_unmapping((void *)bpf_task_pt_regs(current_task()));
}

SEC("tracepoint/raw_syscalls/sys_exit")
int on_map_event(struct system_call_event *context)
{
	if (!changes_mappings(context->number))
		return 0;
	return end_system_call((void *)bpf_task_pt_regs(current_task()), context->result);
}
#endif
