// Blocks are kept by the page on which they start, in small sorted arrays. Programs mostly allocate
// near their last block, so this stays in the cache where one hash table would not, and it lists
// the blocks in order without sorting them.
#include "inspect/blocks.h"

#include <string.h>

#define REGION_SIZE (1ULL << REGION_BITS)

enum {
	BUCKET_BITS = 12,
	BUCKETS = 1 << (REGION_BITS - BUCKET_BITS),
	WORD = 8,
	BYTES_PER_MASK = 64 * WORD,
	MASKS = REGION_SIZE / BYTES_PER_MASK,
};

struct __attribute__((packed, aligned(4))) entry {
	uint64_t offset : BUCKET_BITS, size : 64 - BUCKET_BITS;
	uint32_t stack;
};

struct bucket {
	uint32_t count, capacity;
	struct entry entries[];
};

struct region {
	struct bucket **buckets; // NULL until a block starts here
	uint64_t *freed;         // a bit for each word; NULL if none is set, or all are
	bool is_all_freed;
};

static uint64_t region_key(uint64_t address)
{
	return (address >> REGION_BITS) + 1;
}

static struct region *find_region(const struct block_table *table, uint64_t address)
{
	return map_pointer(&table->regions, region_key(address));
}

static struct region *get_region(struct block_table *table, uint64_t address)
{
	return find_region(table, address)
		       ?: (map_slot(&table->regions, region_key(address))->pointer =
				   xcalloc(1, sizeof(struct region)));
}

static struct bucket **bucket_of(const struct region *region, uint64_t address)
{
	return &region->buckets[(address >> BUCKET_BITS) % BUCKETS];
}

// Where the entry for `address` is, or would go.
static uint32_t position_of(const struct bucket *bucket, uint64_t address)
{
	uint32_t offset = address % (1U << BUCKET_BITS), low = 0, high = bucket->count;

	if (high && bucket->entries[high - 1].offset < offset)
		return high;
	while (low < high) {
		uint32_t middle = (low + high) / 2;

		if (bucket->entries[middle].offset < offset)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static bool is_at(const struct bucket *bucket, uint32_t position, uint64_t address)
{
	return position < bucket->count &&
	       bucket->entries[position].offset == address % (1U << BUCKET_BITS);
}

static struct bucket *with_room(struct bucket *bucket)
{
	if (bucket && bucket->count < bucket->capacity)
		return bucket;

	uint32_t count = bucket ? bucket->count : 0, capacity = MAX(2 * count, 2);

	bucket = xreallocarray(bucket, 1, sizeof(*bucket) + capacity * sizeof(struct entry));
	bucket->count = count;
	bucket->capacity = capacity;
	return bucket;
}

void block_table_add(struct block_table *table, struct block block)
{
	struct region *region = get_region(table, block.address);

	region->buckets = region->buckets ?: xcalloc(BUCKETS, sizeof(struct bucket *));

	struct bucket **slot = bucket_of(region, block.address), *bucket = *slot = with_room(*slot);
	uint32_t position = position_of(bucket, block.address);

	if (!is_at(bucket, position, block.address)) {
		memmove(bucket->entries + position + 1, bucket->entries + position,
			(bucket->count++ - position) * sizeof(struct entry));
		table->count++;
	}
	bucket->entries[position] =
		(struct entry){block.address % (1U << BUCKET_BITS), block.size, block.stack};
}

// `first` and `end` count words from the region's start.
static void mark_words(struct region *region, size_t first, size_t end, bool freed)
{
	if (end - first == REGION_SIZE / WORD) {
		free(TAKE_PTR(region->freed));
		region->is_all_freed = freed;
	}
	if (!region->freed && region->is_all_freed == freed)
		return;
	if (!region->freed)
		region->freed = xcalloc(MASKS, sizeof(uint64_t));
	if (TAKE(region->is_all_freed, false))
		memset(region->freed, 0xff, MASKS * sizeof(uint64_t));
	while (first < end) {
		size_t count = MIN(end - first, 64 - first % 64);
		uint64_t bits = ~0ULL >> (64 - count) << first % 64,
			 *mask = &region->freed[first / 64];

		*mask = freed ? *mask | bits : *mask & ~bits;
		first += count;
	}
}

static void mark(struct block_table *table, uint64_t start, uint64_t size, bool freed)
{
	for (uint64_t end = start + size, next; start < end; start = next) {
		uint64_t base = start & -REGION_SIZE;

		next = MIN(end, base + REGION_SIZE);
		mark_words(get_region(table, start), (start - base) / WORD,
			   (next - base + WORD - 1) / WORD, freed);
	}
}

void block_table_free_block(struct block_table *table, uint64_t address)
{
	const struct region *region = find_region(table, address);
	struct bucket *bucket = region && region->buckets ? *bucket_of(region, address) : NULL;
	uint32_t position = bucket ? position_of(bucket, address) : 0;

	if (!bucket || !is_at(bucket, position, address))
		return;
	mark(table, address, bucket->entries[position].size, true);
	memmove(bucket->entries + position, bucket->entries + position + 1,
		(--bucket->count - position) * sizeof(struct entry));
	table->count--;
}

void block_table_forget_freed(struct block_table *table, uint64_t start, uint64_t size)
{
	mark(table, start, size, false);
}

bool block_table_was_freed(const struct block_table *table, uint64_t address)
{
	const struct region *region = find_region(table, address);
	size_t word = address % REGION_SIZE / WORD;

	return region &&
	       (region->freed ? region->freed[word / 64] >> word % 64 & 1 : region->is_all_freed);
}

size_t block_table_freed_bytes(const struct block_table *table, uint64_t start, size_t size)
{
	const struct region *region = find_region(table, start);
	size_t words = 0;

	if (!region || !region->freed)
		return region && region->is_all_freed ? size : 0;
	for (uint64_t at = start; at < start + size; at += BYTES_PER_MASK)
		words += (size_t)__builtin_popcountll(
			region->freed[at % REGION_SIZE / BYTES_PER_MASK]);
	return words * WORD;
}

static int compare_addresses(const void *left, const void *right)
{
	const uint64_t *a = left, *b = right;

	return (*a > *b) - (*a < *b);
}

void block_table_regions(const struct block_table *table, address_list *starts)
{
	map_for_each (slot, &table->regions)
		vec_push(starts, (slot->key - 1) << REGION_BITS);
	if (starts->count)
		qsort(starts->items, starts->count, sizeof(*starts->items), compare_addresses);
}

// The list has room for them.
static void list_bucket(const struct bucket *bucket, uint64_t start, block_list *list)
{
	const struct entry *entry = bucket->entries, *end = entry + bucket->count;
	struct block *block = list->items + list->count;

	list->count += bucket->count;
	for (; entry < end; entry++)
		*block++ = (struct block){start + entry->offset, entry->size, entry->stack};
}

void block_table_list(const struct block_table *table, block_list *list)
{
	address_list starts = {0};

	block_table_regions(table, &starts);
	vec_reserve(list, list->count + table->count);
	vec_for_each (start, &starts) {
		const struct region *region = find_region(table, *start);

		for (uint64_t i = 0; region->buckets && i < BUCKETS; i++)
			if (region->buckets[i])
				list_bucket(region->buckets[i], *start + (i << BUCKET_BITS), list);
	}
	vec_free(&starts);
}

void block_table_free(struct block_table *table)
{
	map_for_each (slot, &table->regions) {
		struct region *region = slot->pointer;

		for (size_t i = 0; region->buckets && i < BUCKETS; i++)
			free(region->buckets[i]);
		free(region->buckets);
		free(region->freed);
		free(region);
	}
	map_free(&table->regions);
	table->count = 0;
}
