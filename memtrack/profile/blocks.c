#include "profile/blocks.h"

#include <string.h>

// Each bucket splits in place, so that growing never holds two tables at once.
void block_table_grow(struct block_table *table, struct block_pool *pool)
{
	size_t old = table->capacity;

	table->capacity = MAX(old * 2, 16);
	table->buckets = xreallocarray(table->buckets, table->capacity, sizeof(*table->buckets));
	memset(table->buckets + old, 0, (table->capacity - old) * sizeof(*table->buckets));
	for (size_t i = 0; i < old; i++) {
		for (uint32_t index = TAKE(table->buckets[i], NO_BLOCK), next; index;
		     index = next) {
			struct block *block = &pool->blocks.items[index];
			uint32_t *bucket = block_bucket(table, block->addr);

			next = block->next;
			block->next = *bucket;
			*bucket = index;
		}
	}
}

uint32_t block_pool_extend(struct block_pool *pool)
{
	if (pool->blocks.count > UINT32_MAX)
		exit_out_of_memory();
	if (!pool->blocks.count)
		vec_push(&pool->blocks, (struct block){0});
	vec_push(&pool->blocks, (struct block){0});
	return (uint32_t)pool->blocks.count - 1;
}
