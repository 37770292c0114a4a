// A snapshot of one address space that says who owns each part: the program, the allocator or
// memtrack.
#pragma once

#include "record/heapscan/heap.h"
#include "record/heapscan/thread_stacks.h"
#include "record/heapscan/traits.h"

// What one survey leaves for the next. A zeroed one is empty.
struct survey_cache {
	struct map traits;
	block_list room; // faulting in a new list would be most of a reading's cost
};

struct survey {
	struct survey_cache *cache;
	struct heap *heap;
	struct memory_map map;
	struct space *space;
	struct traits found;
	block_list blocks; // in order, and without overlap
	// Blocks that are plain memory to a scan, in order: those that hold other blocks, and those
	// that an allocator function has taken for itself.
	block_list pools;
	thread_stack_list stacks;

	range_set heaps;          // the allocator's memory
	range_set allocator_only; // the parts of that where only known blocks are the program's
	range_set glibc_heaps;
	range_set glibc_bins; // in its main arena
	range_set jemalloc_bases;
};

// False, with errno set, if the process cannot be read. The survey must be freed either way.
bool survey_take(struct survey *survey, struct heap *heap, pid_t tid, struct code_files *files,
		 struct survey_cache *cache);
void survey_free(struct survey *survey);
void survey_cache_free(struct survey_cache *cache);
