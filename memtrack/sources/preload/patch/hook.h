// The records that come with patched code. The recorder writes them, and the library reads them.
//
// Each patched module gets one block of memory near its code. The block holds a header, a hook for
// each patched function, and their trampolines. The function's first instructions are replaced by a
// jump to its trampoline, which enters the library. The replaced instructions are copied to the
// trampoline too, followed by a jump back, so that the original function can still be called.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "binary/allocators/shape.h"

#define HOOK_BLOCK_MAGIC 0x6b6f6f68746d656dULL
// Spreads addresses over the filter of sampled blocks, and thread pointers over their table.
#define ADDRESS_MIXER 0x61c88647U

enum {
	MAX_PATCH_SIZE = 8,
	MAX_MOVED_BYTES = 39,
	// A store within a cache line reaches another processor all at once. One within a block of
	// the size that processors fetch is preferred all the same.
	CACHE_LINE_SIZE = 64,
	FETCH_BLOCK_SIZE = 16,
	RELAY_SIZE = 5,
	MAX_HOOK_RANGES = 4,
	FILTER_BITS = 16,
	THREAD_SLOT_SHIFT = 7,
	// Where a thread's slot has its countdown. Its thread pointer comes first.
	THREAD_COUNTDOWN_OFFSET = 8,
};

enum hook_kind {
	HOOK_ALLOCATOR,
	HOOK_HOUSEKEEPING, // the allocator calls its own entry points from here
	HOOK_LOADER,       // libraries have been mapped or unmapped
	HOOK_FORK,
	HOOK_VFORK,
	HOOK_CLONE,
	HOOK_EXECVE,
	HOOK_EXECVEAT,
	HOOK_FEXECVE,
	HOOK_EXIT,
	HOOK_PRCTL,
	HOOK_SYSCALL,
	HOOK_PTRACE,
	HOOK_LOCK_ALL,
	HOOK_SIGALTSTACK, // this and the next seven are for scans of the heap
	HOOK_SHUTDOWN,    // exit handlers and destructors are about to run
	HOOK_SIGACTION,
	HOOK_STATISTICS, // the allocator is asked about its memory, or to give some back
	HOOK_MMAP,
	HOOK_MUNMAP,
	HOOK_MREMAP,
	HOOK_SBRK,
	HOOK_FIND_OBJECT, // these two let unwinders find a library that the loader did not load
	HOOK_EACH_OBJECT,
	HOOK_POOL, // Python's pool allocator, which is wrapped and not patched
	HOOK_NONE, // patched only to make room for a short function before it
};

struct hook {
	uint64_t original;    // calling this runs the function as if it were not patched
	uint64_t usable_size; // for a leak check: the allocator's function that tells it, or 0
	uint8_t kind, shape_kind;
	uint8_t arguments[ROLE_TOTAL];
	// When sampling, its trampoline goes straight on for a call that is not sampled.
	bool has_shortcut;
	bool delays_frees; // see library/quarantine.h
	uint16_t function; // the entry point that names its events
	uint16_t traits;

	uint8_t patch_size;
	uint8_t patch[MAX_PATCH_SIZE], replaced[MAX_PATCH_SIZE];
	bool is_permanent; // a thread may depend on it after the recording, so it is never removed
	uint8_t relay[RELAY_SIZE];       // see prologue.h; it is never removed either
	uint64_t relay_address;          // or 0
	uint64_t entry, patched_address; // the instructions between these stay where they are
	uint64_t trampoline;             // where its code starts
	// For each instruction's offset in the function, its offset from `original`; else 0.
	uint8_t moved_to[MAX_MOVED_BYTES + 1];
	// Where the trampoline undoes those: for each offset in the function, the offset from
	// `undoing`, plus 1, at which the registers are as they are there; else 0.
	uint64_t undoing;
	uint8_t undone_to[MAX_MOVED_BYTES + 1];
	// The offsets from `trampoline` at which it has an extra word on the stack; else 0.
	uint16_t pushed_at[2];
	// With a shortcut: the code of the function and of those that it jumps to.
	struct {
		uint64_t start, size;
	} ranges[MAX_HOOK_RANGES];
};

struct hook_block {
	uint64_t magic;
	uint64_t
		control_slot; // the address of the library's pointer to its recorder's control page
	uint64_t enter, filter, thread_table; // addresses that trampolines load
	uint64_t key;                         // stands for the module, its address and the mode
	uint64_t address;
	uint32_t size, hook_count;
	struct hook hooks[];
};

// Where the library has what trampolines need.
struct library_layout {
	uint64_t enter, filter, control_slot;
	// A thread's countdown is at `countdown_offset` from its thread pointer, or in this table.
	uint64_t thread_table;
	uint32_t thread_table_bits;
	int32_t countdown_offset;
};

static inline uint32_t address_hash(uint64_t address, unsigned int bits)
{
	return (uint32_t)address * ADDRESS_MIXER >> (32 - bits);
}

static inline bool patch_fits_block(uint64_t address, size_t size, size_t block_size)
{
	return address % block_size + size <= block_size;
}
