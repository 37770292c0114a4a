// What the BPF programs and the recorder share.
#pragma once

#include <linux/types.h>

#define MAX_THREADS 32768
#define MAX_SITES 32768
#define MAX_CALL_DEPTH 6
#define MAX_HIJACKED 4
// Calls whose frames lie further apart than this are taken to be on different stacks.
#define STACK_REACH_BITS 14
#define MAX_PARKED_STACKS 4096
#define MAX_STACK_COPY (256 << 10)
#define MAX_MEASURED_STRING 4096

// Past the watermark a thread is held after one more small record, so the rest of the ring is
// room for every thread to write one.
#define RING_SIZE (8 << 20)
#define RING_WATERMARK (RING_SIZE / 2)

#define SLOT_HINTS 4096
#define SITE_CACHE_BITS 12

#define NO_INDEX 0xff
#define RETURN_COOKIE 1

#define SAMPLE_ONE (1ULL << 48)

#define SETTINGS_SECTION ".rodata.settings"

struct kernel_settings {
	__u32 pid_namespace; // the recorder's, or 0 for the initial one
	__u32 recorder_tid;
	__u32 page_size;
	__u32 multi, remote_stacks, never_block;
	__u32 never; // 0, which the compiler does not know
	__u32 padding;
	// With --sample: the interval, and its inverse as a fraction of SAMPLE_ONE.
	__u64 sample_bytes, sample_rate;
};

// Words of struct pt_regs.
#if defined(__TARGET_ARCH_arm64) || defined(__aarch64__)
enum {
	REGS_FIRST_ARGUMENT = 0,
	REGS_RESULT = 0,
	REGS_FP = 29,
	REGS_SPARE = 30,
	REGS_SP = 31,
	REGS_PC = 32
};
#else
enum {
	REGS_FP = 4,
	REGS_SPARE = 5,
	REGS_RESULT = 10,
	REGS_FIRST_ARGUMENT = 14,
	REGS_PC = 16,
	REGS_FLAGS = 18,
	REGS_SP = 19
};
#endif

enum site_kind {
	SITE_EXIT_ONLY,
	SITE_ALLOC,
	SITE_REALLOC,
	SITE_RESIZE,
	SITE_STRING,
	SITE_FREE,
	SITE_HEAP,    // a call that concerns a whole heap
	SITE_CONTROL, // the same, if its name or numbers say so
	SITE_LOADER,
	SITE_EXCEPTION,
	SITE_PTRACE,
	SITE_EXEC,
	SITE_SIGNAL, // only of a call: the recorder's mark that a signal handler may run below it
};

enum site_flag {
	SITE_RETURN_PROBE = 1 << 0,
	SITE_BY_EXITS = 1 << 1,
	SITE_CALLS_HANDLER = 1 << 2,
	SITE_FORWARDS = 1 << 3,
	SITE_FREES_ON_FAILURE = 1 << 4,
	SITE_OWN_EXITS =
		1 << 5, // it makes no tail call, and its exits are one frame from its caller
	SITE_ARENA_FLAGS = 1 << 6,
};

// Processes that have the same probes at the same addresses share a layout.
// A key of one word hashes faster than two; layouts are scattered, so that they do not collide.
static inline __attribute__((always_inline)) __u64 site_key(__u64 address, __u64 layout)
{
	return address ^ layout * 0x9e3779b97f4a7c15ULL;
}

static inline __attribute__((always_inline)) __u64 site_cache_index(__u64 key)
{
	return key * 0x9e3779b97f4a7c15ULL >> (64 - SITE_CACHE_BITS);
}

// A probed address. Attach cookies could carry this, but not before Linux 5.15.
struct site {
	_Alignas(8) __u8 kind;
	__u8 flags;
	__u16 function;
	__u8 size_register, count_register, pointer_register, out_register;
	// As an exit: bit N says whether the function returns when the flags, as x86_flags() packs
	// them, are N. 0 if the site is no exit.
	__u32 exit_condition;
	__s32 exit_frame_offset;
	__u8 result_register, heap_register;
	// As one of a function's several entries: how far in it lies, in the code and on the stack.
	__u16 entry_distance;
	__s32 entry_pushed_bytes;
};

struct cached_site {
	__u64 key; // 0 if the entry is free
	struct site site;
};

// An allocator call that is under way.
struct call {
	__u64 frame; // the stack pointer as the caller left it
	__u64 site;  // the function's address
	__u64 return_address, size, pointer, out, heap;
	__u16 function;
	__u8 kind, flags;
	__u8 origin; // the call whose event this one's result completes, or NO_INDEX
};

// The calls under way on one stack, outermost first.
struct call_stack {
	__u32 depth;
	struct call calls[MAX_CALL_DEPTH];
};

enum swallowed_continue {
	SWALLOWED_FROM_THREAD = 1 << 0,
	SWALLOWED_FROM_PROCESS = 1 << 1,
};

struct thread_state {
	// The recorder writes these.
	__u32 tid;
	__u8 is_loose;       // it is no longer traced, so it cannot be held
	__u8 hold_on_return; // once it is out of the allocator
	__u16 resident_slot; // of its address space
	__u64 layout, stack_top;
	// Both add to and take from these: rmap changes for which the ring had no room.
	__s64 owed_pages[3];
	// These are the kernel's.
	__u64 random;
	__u64 asleep_since_ns;
	__u64 signal_stack;         // when it last left the CPU
	__u8 has_high_signal_stack; // above the last call that had a return probe
	// The kernel writes these, and the recorder takes them at the thread's next stop.
	__u8 swallowed_continue; // a pending SIGCONT that a hold has cancelled
	__u64 woken_from_ns;     // `asleep_since_ns`, if a signal ended the sleep
	// The recorder changes this only while the thread is stopped.
	struct call_stack stack;
};

// Where a thread last stopped.
struct stopped_call {
	__u64 pc, first_argument;
};

enum loss {
	LOSS_RING_FULL,
	LOSS_TOO_DEEP,
	LOSS_UNREADABLE,
	LOSS_KINDS
};

// An address space's, since its pages are charged to one thread after another.
struct resident_counts {
	__s64 reported_pages[3];
	__s32 uncounted_pages[3]; // what the running counts lacked when they were last summed
};

struct shared_state {
	__u64 lost[LOSS_KINDS];
	__u64 parked_stacks;
	__u64 holds_under_way; // how many threads are between deciding on a hold and sending it
	__u32 holds_are_over;
	__u32 want_stacks, owes_pages;
	// The recorder keeps these in front of the hash maps, which cost several calls to ask.
	__u16 slot_hints[SLOT_HINTS];
	struct cached_site cached_sites[1 << SITE_CACHE_BITS];
	char scratch[MAX_MEASURED_STRING]; // written to measure strings, and never read
	struct resident_counts resident[MAX_THREADS];
};

enum record_kind {
	RECORD_FREE,
	RECORD_MOVE_BEGIN,  // a realloc is about to run
	RECORD_UNMAP_BEGIN, // so is an munmap or mremap
	RECORD_MOVE_FAILED,
	RECORD_UNMAP_FAILED,
	RECORD_HEAP,     // a call that concerns the whole heap at its address
	RECORD_LOADER,   // these four hold the thread
	RECORD_RETURNED, // see hold_on_return
	RECORD_PTRACE,
	RECORD_EXEC,
	RECORD_ALLOC, // from here on, a call_record
	RECORD_REALLOC,
	RECORD_FAILED,
	RECORD_MMAP,
	RECORD_MUNMAP,
	RECORD_MREMAP,
	RECORD_BRK,
	RECORD_RSS, // from here on, a pages_record
	RECORD_RMAP,
};

enum record_flag {
	RECORD_HAS_STACK = 1 << 0,
	RECORD_HELD = 1 << 1,       // the thread waits, so that its memory can be read
	RECORD_AT_RETURN = 1 << 2,  // pc is a return address
	RECORD_UNMEASURED = 1 << 3, // the size is that of the string in the block
};

struct record {
	__u8 kind, flags;
	__u16 function;
	__u32 tid;
	__u64 time_ns, address;
};

struct call_record {
	struct record head;
	__u64 size, old_address;
	union {
		__u64 old_size; // of a mapping
		__u64 heap;     // that the call has named, or 0
	};
	__u64 pc, sp, fp, spare;
	__u64 returns[MAX_HIJACKED]; // hijacked ones; an allocation's start with its first_return
	__u64 stack_size;
	__u8 stack[];
};

struct pages_record {
	struct record head; // its address is that of the first page of an rmap change, or 0
	__s64 pages[3];     // anonymous, file, shared
};

#define DIRECT_ALIGNMENT 64 // a cache line, which makes copies faster

// Comes before each record in the direct ring. The seal is written last.
struct direct_header {
	__u64 seal; // the position xor the salt, which nothing left from an earlier lap can be
	__u32 size, is_discarded;
};

static inline __attribute__((always_inline)) __u64 direct_room(__u64 size)
{
	return (sizeof(struct direct_header) + size + DIRECT_ALIGNMENT - 1) &
	       -(__u64)DIRECT_ALIGNMENT;
}

// Positions count bytes from the start of the recording. Each side writes its own cache line.
struct direct_ring {
	_Alignas(128) __u64 admitted;
	__u64 producer;
	_Alignas(128) __u64 consumer;
	__u64 salt;
	// A record does not wrap, but runs on past the end.
	_Alignas(128) __u8 data[RING_SIZE + sizeof(struct direct_header) +
				sizeof(struct call_record) + MAX_STACK_COPY];
};
