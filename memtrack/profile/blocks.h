// The live blocks of a trace, by address. They take most of a reader's memory, so they are packed
// into one pool. Each address space has a hash table whose chains run through that pool. A block
// costs 32 to 36 bytes in all.
#pragma once

#include "util/vec.h"

// Index 0 of the pool is never used.
enum {
	NO_BLOCK = 0,
	BLOCK_SITE_BITS = 27,
};

enum block_loss {
	BLOCK_REACHABLE,
	BLOCK_LOST_DIRECTLY,
	BLOCK_LOST_INDIRECTLY,
};

struct __attribute__((packed, aligned(4))) block {
	uint64_t addr, size;
	uint32_t next; // in its bucket, or among the pool's spare blocks
	uint32_t thread;
	uint32_t site : BLOCK_SITE_BITS;
	uint32_t loss : 2;
	uint32_t in_cycle : 1;
	uint32_t in_window : 1; // it was allocated there
	uint32_t rounds_up : 1; // in a sampled trace, its weight does
};

// A zeroed pool or table is empty.
struct block_pool {
	VEC(struct block) blocks;
	uint32_t spare;
};

struct block_table {
	uint32_t *buckets;
	size_t count, capacity;
};

void block_table_grow(struct block_table *table, struct block_pool *pool);
uint32_t block_pool_extend(struct block_pool *pool);

// Blocks of one page get neighbouring buckets, since programs tend to use them together.
static inline uint32_t *block_bucket(const struct block_table *table, uint64_t addr)
{
	uint64_t hash = ((addr >> 12) * 0x9e3779b97f4a7c15ULL >> 32) + (addr >> 4);

	return &table->buckets[hash & (table->capacity - 1)];
}

// The link that holds the index of the block at `addr`, or NULL. Adding a block invalidates it.
static inline uint32_t *block_find(const struct block_table *table, struct block_pool *pool,
				   uint64_t addr)
{
	if (!table->count)
		return NULL;
	for (uint32_t *link = block_bucket(table, addr); *link;
	     link = &pool->blocks.items[*link].next)
		if (pool->blocks.items[*link].addr == addr)
			return link;
	return NULL;
}

// The address must be new to the table. Returns the block, of which the rest is to be filled in.
static inline struct block *block_add(struct block_table *table, struct block_pool *pool,
				      uint64_t addr)
{
	// A small table is kept sparse: room is cheap there, and each collision is a missed branch.
	if (table->count * (table->capacity < 1 << 14 ? 16 : 1) >= table->capacity)
		block_table_grow(table, pool);

	uint32_t *bucket = block_bucket(table, addr);
	uint32_t index = pool->spare ?: block_pool_extend(pool);
	struct block *block = &pool->blocks.items[index];

	pool->spare = block->next;
	block->addr = addr;
	block->next = *bucket;
	*bucket = index;
	table->count++;
	return block;
}

// Removes the block that `link` leads to, which can still be read until the next one is added. The
// link then leads to the next one in its bucket.
static inline const struct block *block_remove(struct block_table *table, struct block_pool *pool,
					       uint32_t *link)
{
	uint32_t index = *link;
	struct block *block = &pool->blocks.items[index];

	*link = block->next;
	block->next = pool->spare;
	pool->spare = index;
	table->count--;
	return block;
}

static inline uint32_t block_index(const struct block_pool *pool, const struct block *block)
{
	return (uint32_t)(block - pool->blocks.items);
}

static inline const struct block *block_last_removed(const struct block_pool *pool)
{
	return &pool->blocks.items[pool->spare];
}
