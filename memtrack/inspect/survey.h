// A snapshot of one address space that says who owns each part: the program, the allocator or
// memtrack.
//
// The kernel does not record which mappings the allocator made, and merges them with their
// neighbours. So they are recognised by where blocks have been, and by marks that each allocator
// leaves. Memory that is not recognised counts as the program's. That can hide a leak, but cannot
// cause a false one.
#pragma once

#include "inspect/blocks.h"
#include "inspect/memory_map.h"
#include "inspect/ranges.h"
#include "record/space.h"

// What the events have told of an address space.
struct heap {
	unsigned int users; // processes
	struct block_table blocks;
	range_set mappings;                  // with --mmap; tagged with their stacks
	range_set own;                       // memtrack's memory
	struct address_range own_per_thread; // the same, as offsets from each thread pointer
	bool has_earlier_blocks;             // from before an attach or a fork
	bool has_hidden_blocks; // which may be anywhere, even where a recorded block was freed
};

// What a file's symbols show. They are read once for each file.
struct file_traits {
	bool has_glibc, has_jemalloc, has_mimalloc, has_tcmalloc;
	uint64_t exit_start, exit_end;                   // of the function exit()
	uint64_t tcmalloc_data_start, tcmalloc_data_end; // if it is a library of its own
};

// What one survey leaves for the next. A zeroed one is empty.
struct survey_cache {
	struct map traits; // a struct file_traits for each file
	block_list room;   // faulting in a new list would be most of a reading's cost
};

struct survey {
	struct survey_cache *cache;
	struct heap *heap;
	struct memory_map map;
	struct space *space;
	block_list blocks; // in order, and without overlap

	struct file_traits found; // in any file; addresses are the process's
	range_set heaps;          // the allocator's memory
	range_set allocator_only; // the parts of that where only recorded blocks are the program's
	// The stacks that the thread library made, each up to the thread's descriptor, and tagged
	// with how much more it takes above that.
	range_set stacks;
};

// False, with errno set, if the process cannot be read. The survey must be freed either way.
bool survey_take(struct survey *survey, struct heap *heap, pid_t tid, struct code_files *files,
		 struct survey_cache *cache);
void survey_free(struct survey *survey);
void survey_cache_free(struct survey_cache *cache);
