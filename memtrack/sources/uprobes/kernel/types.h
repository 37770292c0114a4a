// The fields of kernel types that the programs read. CO-RE finds them in the running kernel.
#pragma once

#include <linux/bpf.h>
#include <linux/types.h>
#include <stdbool.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct ns_common {
	unsigned int inum;
};

struct pid_namespace {
	struct ns_common ns;
};

struct upid {
	int nr;
	struct pid_namespace *ns;
};

struct pid {
	unsigned int level;
	struct upid numbers[1];
};

struct return_instance {
	unsigned long orig_ret_vaddr;
	bool chained;
	struct return_instance *next;
};

struct uprobe_task {
	struct return_instance *return_instances;
};

struct percpu_counter {
	__s64 count;
};

struct mm_struct {
	struct task_struct *owner;
	struct percpu_counter rss_stat[4];
};

// Before Linux 6.2: an array of atomic longs.
struct mm_rss_stat {
	struct {
		__s64 counter;
	} count[4];
};

struct mm_struct___atomic {
	struct mm_rss_stat rss_stat;
};

struct trace_event_raw_rss_stat {
	unsigned int curr;
	int member;
	long size;
};

struct vm_struct {
	unsigned int nr_pages;
};

struct pt_regs___kernel {
	__u64 pc, orig_x0;
};

struct sigpending {
	struct {
		unsigned long sig[1];
	} signal;
};

struct signal_struct {
	struct sigpending shared_pending;
};

struct task_struct {
	unsigned int __state;
	unsigned long jobctl;
	struct signal_struct *signal;
	struct sigpending pending;
	struct {
		unsigned long sig[1];
	} blocked;
	void *stack;
	struct vm_struct *stack_vm_area;
	unsigned int flags, ptrace;
	unsigned int in_execve : 1;
	int pid;
	struct task_struct *parent;
	struct mm_struct *mm;
	struct pid *thread_pid;
	unsigned long sas_ss_sp, sas_ss_size;
	struct uprobe_task *utask;
};

// Before Linux 5.14.
struct task_struct___old {
	long state;
};

struct dentry {
	struct {
		const char *name;
	} d_name;
};

struct file {
	struct {
		struct dentry *dentry;
	} f_path;
};

struct vm_area_struct {
	struct file *vm_file;
	struct mm_struct *vm_mm;
	unsigned long vm_start, vm_end, vm_pgoff;
};

struct page {
	int unused;
};

struct folio {
	void *mapping;
	unsigned long index;
};

#pragma clang attribute pop

enum pageflags {
	PG_head,
	PG_swapbacked
};

enum {
	MM_FILEPAGES = 0,
	MM_ANONPAGES = 1,
	MM_SHMEMPAGES = 3
};
enum {
	TASK_INTERRUPTIBLE = 1,
	JOBCTL_TRAPS = 3 << 19,
	PF_EXITING = 4,
	SIGCHLD = 17,
	SIGCONT = 18,
	SIGSTOP = 19
};
