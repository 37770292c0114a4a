// The live blocks of one address space. It also remembers which addresses belonged to blocks that
// have been freed, so that the leak check can ignore the stale pointers there.
#pragma once

#include "util/map.h"
#include "util/vec.h"

// Addresses are grouped into regions of this many bits: the size of a huge page.
enum {
	REGION_BITS = 21,
	GENERATION_UNLISTED = 0,
	SLACK_BITS = 6,
	MOST_SLACK = (1 << SLACK_BITS) - 1,
	EXPECTED_FREES = 16,
};
#define REGION_SIZE (1ULL << REGION_BITS)

struct heap_block {
	uint64_t address, size;
	uint32_t stack;
	// A block is the process's own if this is its heap's generation. The others are inherited,
	// or left out of the trace.
	uint8_t generation;
	bool is_roomy; // it was aligned, or resized in place, so it may be far larger than was
		       // asked
	uint8_t slack; // how much of `size` was not asked for, if that is at most MOST_SLACK
};

typedef VEC(struct heap_block) block_list;

// A zeroed one is empty.
struct block_table {
	struct map regions;
	size_t count;
	uint64_t bytes;
	uint64_t expected[EXPECTED_FREES];
	unsigned int expected_count;
};

// Replaces a block at the same address.
void block_table_add(struct block_table *table, struct heap_block block);
// These two return false for an unknown address. The second leaves no history.
bool block_table_free_block(struct block_table *table, uint64_t address);
bool block_table_remove(struct block_table *table, uint64_t address);
// A hint for the cache, best given a little over EXPECTED_FREES frees ahead.
void block_table_expect_free(struct block_table *table, uint64_t address);
// Returns the former size, or 0 for an unknown address.
uint64_t block_table_resize(struct block_table *table, uint64_t address, uint64_t size);
// The two tables share their memory until one of them changes it.
struct block_table block_table_copy(const struct block_table *table);
// Appends the live blocks in the order of their addresses.
void block_table_list(const struct block_table *table, block_list *list);

// Whether the word at `address` has ever been part of a block that was freed.
bool block_table_was_freed(const struct block_table *table, uint64_t address);
// How many bytes of such words lie in [start, start + size), which is aligned to 512 bytes and
// within one region.
size_t block_table_freed_bytes(const struct block_table *table, uint64_t start, size_t size);
// Whether a block has ever started on one of the pages in [start, start + size).
bool block_table_has_history(const struct block_table *table, uint64_t start, uint64_t size);
// For memory that is mapped anew: no block there has been freed.
void block_table_forget_history(struct block_table *table, uint64_t start, uint64_t size);
// Appends the start of each region in which a block has started or been freed, in order.
typedef VEC(uint64_t) address_list;
void block_table_regions(const struct block_table *table, address_list *starts);

void block_table_free(struct block_table *table);
