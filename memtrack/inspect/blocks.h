// The live blocks of one address space. It also remembers which addresses belonged to blocks that
// have been freed, so that the leak check can ignore the stale pointers there.
#pragma once

#include "util/map.h"
#include "util/vec.h"

// Addresses are grouped into regions of this many bits: the size of a huge page.
enum {
	REGION_BITS = 21
};

struct block {
	uint64_t address, size;
	uint32_t stack;
};

typedef VEC(struct block) block_list;

// A zeroed one is empty.
struct block_table {
	struct map regions;
	size_t count;
};

// Replaces a block at the same address.
void block_table_add(struct block_table *table, struct block block);
// An unknown address is ignored.
void block_table_free_block(struct block_table *table, uint64_t address);
// Appends the live blocks in the order of their addresses.
void block_table_list(const struct block_table *table, block_list *list);

// Whether the word at `address` has ever been part of a block that was freed.
bool block_table_was_freed(const struct block_table *table, uint64_t address);
// How many bytes of such words lie in [start, start + size), which is aligned to 512 bytes and
// within one region.
size_t block_table_freed_bytes(const struct block_table *table, uint64_t start, size_t size);
void block_table_forget_freed(struct block_table *table, uint64_t start, uint64_t size);
// Appends the start of each region in which a block has started or been freed, in order.
typedef VEC(uint64_t) address_list;
void block_table_regions(const struct block_table *table, address_list *starts);

void block_table_free(struct block_table *table);
