// Resident memory: the kernel's counters, and, where fentry is allowed, each page as it is mapped.
// Both run inside page faults and reclaim, where holding a thread could cut a system call short.
#pragma once

#include "sources/uprobes/kernel/records.h"

enum {
	NO_MEMBER = -1,
	MEMBER_ANON,
	MEMBER_FILE,
	MEMBER_SHARED
};
enum {
	REPORT_STEP_BYTES = 96 << 10
};

static __always_inline __u32 user_tid(struct task_struct *task, struct mm_struct *mm)
{
	return task && BPF_CORE_READ(task, mm) == mm ? task_tid((__u64)task) : 0;
}

// A change is charged to the memory's owner, whoever made it. An owner that is exiting is gone for
// a while before the kernel names the next, and the thread that makes the change then stands in. An
// address space that is still being built or already being torn down belongs to nobody.
static __always_inline __u32 owner_tid(struct mm_struct *mm)
{
	__u32 tid = bpf_core_field_exists(mm->owner) ? user_tid(BPF_CORE_READ(mm, owner), mm) : 0;

	return find_thread(tid) ? tid : user_tid((void *)bpf_get_current_task(), mm);
}

// From Linux 6.2, this lacks what each CPU has yet to add, which is up to 31 pages or more.
static __always_inline __s64 running_count(struct mm_struct *mm, int member)
{
	struct mm_struct___atomic *atomic = (void *)mm;
	__s64 pages = 0;

	if (bpf_core_field_exists(atomic->rss_stat.count))
		bpf_probe_read_kernel(&pages, sizeof(pages),
				      (void *)mm + bpf_core_field_offset(atomic->rss_stat) +
					      member * sizeof(pages));
	else
		pages = BPF_CORE_READ(
			(struct percpu_counter *)((void *)mm + bpf_core_field_offset(mm->rss_stat) +
						  member * bpf_core_type_size(
								   struct percpu_counter)),
			count);
	return pages;
}

// `exact_bytes` is the whole of the kernel's counter `exact_member`, which may be NO_MEMBER.
static __always_inline int report_counters(struct mm_struct *mm, int exact_member,
					   __u64 exact_bytes)
{
	const int members[] = {MM_ANONPAGES, MM_FILEPAGES, MM_SHMEMPAGES};
	__u32 tid = owner_tid(mm);
	struct thread_state *thread = find_thread(tid);
	struct shared_state *state = shared_state();

	if (!thread || !state)
		return 0;

	struct resident_counts *counts = &state->resident[thread->resident_slot % MAX_THREADS];
	struct pages_record record = {.head = {RECORD_RSS, .tid = tid}};
	__u64 step = REPORT_STEP_BYTES / settings.page_size;
	bool changed = false;

#pragma unroll
	for (int i = 0; i < 3; i++) {
		__s64 count = running_count(mm, members[i]);

		if (members[i] == exact_member)
			counts->uncounted_pages[i] = exact_bytes / settings.page_size - count;
		record.pages[i] = count + counts->uncounted_pages[i];
		changed |= (__u64)(record.pages[i] - counts->reported_pages[i] + step) > 2 * step;
	}
	if (!changed)
		return 0;
	for (int i = 0; i < 3; i++)
		counts->reported_pages[i] = record.pages[i];
	record.head.time_ns = bpf_ktime_get_ns();
	output(&record, sizeof(record));
	return 0;
}

SEC("raw_tp/rss_stat")
int on_rss_stat(struct bpf_raw_tracepoint_args *context)
{
	return report_counters((void *)context->args[0], NO_MEMBER, 0);
}

#ifdef DIRECT
// Runs before the raw one, which the kernel may skip; see mappings.h. Only this one is given the
// sum over all CPUs, and only the raw one knows whose memory changed if it is not the task's own.
SEC("tracepoint/kmem/rss_stat")
int on_rss_event(struct trace_event_raw_rss_stat *event)
{
	struct task_struct *task = current_task();

	// In exec, a vfork child already has its new memory, but still its parent's counts.
	if (!event->curr || BPF_CORE_READ_BITFIELD_PROBED(task, in_execve))
		return 0;
	return report_counters(BPF_CORE_READ(task, mm), event->member, event->size);
}
#endif

static __always_inline bool folio_has_flag(const void *folio, __u64 bit)
{
	return read_register(folio, 0) >> bit & 1;
}

static __always_inline __s64 folio_pages(const void *folio)
{
	if (!folio_has_flag(folio, bpf_core_enum_value(enum pageflags, PG_head)))
		return 1;
	// A large folio's order is the low byte of its second page's flags.
	return 1LL << (read_register(folio + bpf_core_type_size(struct page), 0) & 0x3f);
}

// Where a page lies in a mapping, from its place in its file or anonymous area. A page that KSM has
// merged has no such place, and gives 0.
static __always_inline __u64 page_address(struct folio *folio, __u64 page, __u64 vma_address)
{
	struct vm_area_struct *vma = (void *)vma_address;
	__u64 index = BPF_CORE_READ(folio, index) +
		      (page - (__u64)folio) / bpf_core_type_size(struct page);
	__u64 start = BPF_CORE_READ(vma, vm_start);
	__u64 offset = (index - BPF_CORE_READ(vma, vm_pgoff)) * settings.page_size;

	return offset < BPF_CORE_READ(vma, vm_end) - start ? start + offset : 0;
}

// Whether the mapping is of the memory that memtrack's library shares with the recorder.
static __always_inline bool is_library_memory(__u64 vma)
{
	__u64 name[2] = {0};

	bpf_probe_read_kernel_str(
		name, sizeof(name),
		BPF_CORE_READ((struct vm_area_struct *)vma, vm_file, f_path.dentry, d_name.name));
	return name[0] == 0x656d3a64666d656d && name[1] == 0x6b636172746d; // "memfd:memtrack"
}

static __always_inline int count_mapped(__u64 folio_address, __u64 vma, __u64 address, __s64 pages,
					bool is_anon)
{
	struct folio *folio = (void *)folio_address;
	__u32 tid = owner_tid(BPF_CORE_READ((struct vm_area_struct *)vma, vm_mm));
	struct thread_state *thread = find_thread(tid);
	struct shared_state *state = shared_state();

	if (!thread || !state || (!is_anon && is_library_memory(vma)))
		return 0;

	struct pages_record record = {.head = {RECORD_RMAP, .tid = tid,
					       .time_ns = bpf_ktime_get_ns(),
					       .address = address & -(__u64)settings.page_size}};

	if (is_anon || ((__u64)BPF_CORE_READ(folio, mapping) & 1))
		record.pages[MEMBER_ANON] = pages;
	else if (folio_has_flag(folio, bpf_core_enum_value(enum pageflags, PG_swapbacked)))
		record.pages[MEMBER_SHARED] = pages;
	else
		record.pages[MEMBER_FILE] = pages;
	if (!ring_is_crowded()) {
		output(&record, sizeof(record));
		return 0;
	}
	for (int i = 0; i < 3; i++)
		__sync_fetch_and_add(&thread->owed_pages[i], record.pages[i]);
	state->owes_pages = true;
	return 0;
}

#define PMD_PAGES ((__s64)settings.page_size / 8)

#define RMAP_PROGRAM(function, vma_argument, address, pages, is_anon)                              \
	SEC("fentry/folio_" #function)                                                             \
	int rmap_##function(__u64 *arguments)                                                      \
	{                                                                                          \
		__u64 vma = arguments[vma_argument];                                               \
                                                                                                   \
		return count_mapped(arguments[0], vma, address, pages, is_anon);                   \
	}

// For the functions that are given a page, but not its address.
#define OF_PAGE page_address((void *)arguments[0], arguments[1], vma)

RMAP_PROGRAM(add_new_anon_rmap, 1, arguments[2], folio_pages((void *)arguments[0]), true)
RMAP_PROGRAM(add_anon_rmap_ptes, 3, arguments[4], (int)arguments[2], true)
RMAP_PROGRAM(add_anon_rmap_pmd, 2, arguments[3], PMD_PAGES, true)
RMAP_PROGRAM(add_file_rmap_ptes, 3, OF_PAGE, (int)arguments[2], false)
RMAP_PROGRAM(add_file_rmap_pmd, 2, OF_PAGE, PMD_PAGES, false)
RMAP_PROGRAM(remove_rmap_ptes, 3, OF_PAGE, -(__s64)(int)arguments[2], false)
RMAP_PROGRAM(remove_rmap_pmd, 2, OF_PAGE, -PMD_PAGES, false)
