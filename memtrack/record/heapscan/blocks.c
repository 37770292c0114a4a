// Blocks are kept by the page on which they start, in small sorted arrays. Programs mostly allocate
// near their last block, so this stays in the cache where one hash table would not, and it lists
// the blocks in order without sorting them.
#include "record/heapscan/blocks.h"

#include <string.h>

#define LARGEST_REMEMBERED (1ULL << 32)
// The size of an entry that has lost its block. It stays until its room is needed.
#define VACANT ((1ULL << SIZE_BITS) - 1)

enum {
	BUCKET_BITS = 12,
	SIZE_BITS = 64 - 9 - BUCKET_BITS,
	BUCKETS = 1 << (REGION_BITS - BUCKET_BITS),
	WORD = 8,
	BYTES_PER_MASK = 64 * WORD,
	MASKS = REGION_SIZE / BYTES_PER_MASK,
	NEARBY = 3, // entries
};

struct __attribute__((packed, aligned(4))) entry {
	uint64_t offset : BUCKET_BITS, generation : 8, is_roomy : 1, size : SIZE_BITS;
	uint32_t stack : 32 - SLACK_BITS, slack : SLACK_BITS;
};

struct bucket {
	uint16_t count, capacity, vacant;
	struct entry entries[];
};

struct region {
	struct bucket **buckets; // NULL until a block starts here
	uint64_t *freed;         // a bit for each word; NULL if none is set, or all are
	bool is_all_freed;
	unsigned int other_users; // tables that share it
};

static uint64_t region_key(uint64_t address)
{
	return (address >> REGION_BITS) + 1;
}

static struct region *find_region(const struct block_table *table, uint64_t address)
{
	return map_pointer(&table->regions, region_key(address));
}

static size_t bucket_size(uint32_t capacity)
{
	return sizeof(struct bucket) + capacity * sizeof(struct entry);
}

static void *copy_of(const void *bytes, size_t size)
{
	return bytes ? memcpy(xmalloc(size), bytes, size) : NULL;
}

static __attribute__((noinline)) struct region *make_own_region(struct block_table *table,
								uint64_t address)
{
	struct map_slot *slot = map_slot(&table->regions, region_key(address));
	struct region *shared = slot->pointer,
		      *region = slot->pointer = xcalloc(1, sizeof(*region));

	if (!shared)
		return region;
	shared->other_users--;
	*region = (struct region){copy_of(shared->buckets, BUCKETS * sizeof(struct bucket *)),
				  copy_of(shared->freed, MASKS * sizeof(uint64_t)),
				  shared->is_all_freed};
	for (struct bucket **bucket = region->buckets; bucket && bucket < region->buckets + BUCKETS;
	     bucket++)
		*bucket = copy_of(*bucket, *bucket ? bucket_size((*bucket)->capacity) : 0);
	return region;
}

// One that the table may change.
static struct region *get_region(struct block_table *table, uint64_t address)
{
	struct region *region = find_region(table, address);

	return region && !region->other_users ? region : make_own_region(table, address);
}

static struct bucket **bucket_of(const struct region *region, uint64_t address)
{
	return &region->buckets[(address >> BUCKET_BITS) % BUCKETS];
}

// Blocks tend to fill a page evenly.
static uint32_t likely_position(const struct bucket *bucket, uint64_t address)
{
	return (uint32_t)(address % (1U << BUCKET_BITS)) * bucket->count >> BUCKET_BITS;
}

// Where the entry for `address` is, or would go.
static uint32_t position_of(const struct bucket *bucket, uint64_t address)
{
	uint32_t offset = address % (1U << BUCKET_BITS), low = 0, high = bucket->count;
	const uint32_t guess = likely_position(bucket, address);

	if (guess + NEARBY < high && bucket->entries[guess + NEARBY].offset >= offset)
		high = guess + NEARBY;
	else if (high && bucket->entries[high - 1].offset < offset)
		return high;
	if (guess > NEARBY && bucket->entries[guess - NEARBY].offset < offset)
		low = guess - NEARBY;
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

	uint16_t count = 0, capacity = bucket ? bucket->capacity : 0;

	for (uint32_t i = 0; i < capacity; i++)
		if (bucket->entries[i].size != VACANT)
			bucket->entries[count++] = bucket->entries[i];
	if (4 * count >= 3 * capacity) {
		capacity = MAX(2 * capacity, 2);
		bucket = xreallocarray(bucket, 1, bucket_size(capacity));
	}
	bucket->count = count;
	bucket->capacity = capacity;
	bucket->vacant = 0;
	return bucket;
}

void block_table_add(struct block_table *table, struct heap_block block)
{
	struct region *region = get_region(table, block.address);

	region->buckets = region->buckets ?: xcalloc(BUCKETS, sizeof(struct bucket *));

	struct bucket **slot = bucket_of(region, block.address), *bucket = *slot = with_room(*slot);
	uint32_t position = position_of(bucket, block.address);

	if (!is_at(bucket, position, block.address)) {
		memmove(bucket->entries + position + 1, bucket->entries + position,
			(bucket->count++ - position) * sizeof(struct entry));
		table->count++;
	} else if (bucket->entries[position].size == VACANT) {
		bucket->vacant--;
		table->count++;
	} else {
		table->bytes -= bucket->entries[position].size;
	}
	bucket->entries[position] =
		(struct entry){block.address % (1U << BUCKET_BITS), block.generation,
			       block.is_roomy, MIN(block.size, VACANT - 1), block.stack};
	table->bytes += bucket->entries[position].size;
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

static void mark_in_region(struct region *region, uint64_t base, uint64_t start, uint64_t end,
			   bool freed)
{
	mark_words(region, (MAX(start, base) - base) / WORD,
		   (MIN(end, base + REGION_SIZE) - base + WORD - 1) / WORD, freed);
}

// NULL if no block starts there.
static struct entry *find_entry(struct block_table *table, uint64_t address, struct bucket **bucket)
{
	const struct region *region = find_region(table, address);

	if (region && region->other_users)
		region = make_own_region(table, address);
	*bucket = region && region->buckets ? *bucket_of(region, address) : NULL;

	uint32_t position = *bucket ? position_of(*bucket, address) : 0;

	return *bucket && is_at(*bucket, position, address) &&
			       (*bucket)->entries[position].size != VACANT
		       ? &(*bucket)->entries[position]
		       : NULL;
}

// NULL if no block has started in its region.
static struct bucket **find_slot(const struct block_table *table, uint64_t address)
{
	const struct region *region = find_region(table, address);

	return region && region->buckets ? bucket_of(region, address) : NULL;
}

// Each hint fetches one link of the way to its entry, and the next links for two earlier hints.
void block_table_expect_free(struct block_table *table, uint64_t address)
{
	const struct region *region = find_region(table, address);
	const unsigned int turn = table->expected_count++;
	const uint64_t older = table->expected[(turn + EXPECTED_FREES / 2) % EXPECTED_FREES],
		       oldest = TAKE(table->expected[turn % EXPECTED_FREES], address);
	struct bucket **slot;

	if (region && region->buckets)
		prefetch(bucket_of(region, address));
	if (region && region->freed)
		prefetch(&region->freed[address % REGION_SIZE / BYTES_PER_MASK]);
	if ((slot = find_slot(table, older)))
		prefetch(*slot);
	if ((slot = find_slot(table, oldest)) && *slot) {
		const char *entry = (char *)((*slot)->entries + likely_position(*slot, oldest));

		prefetch(entry - NEARBY * sizeof(struct entry));
		prefetch(entry);
		prefetch(entry + NEARBY * sizeof(struct entry));
	}
}

static bool take_entry(struct block_table *table, uint64_t address, uint64_t *size)
{
	struct bucket *bucket;
	struct entry *entry = find_entry(table, address, &bucket);

	if (!entry)
		return false;
	*size = entry->size;
	entry->size = VACANT;
	if (++bucket->vacant == bucket->count)
		bucket->vacant = bucket->count = 0;
	table->count--;
	table->bytes -= *size;
	return true;
}

bool block_table_remove(struct block_table *table, uint64_t address)
{
	return take_entry(table, address, &(uint64_t){0});
}

bool block_table_free_block(struct block_table *table, uint64_t address)
{
	uint64_t size;

	if (!take_entry(table, address, &size))
		return false;
	// A size can be nonsense, as from a wrong --allocator. A truly large block is unmapped.
	if (size > LARGEST_REMEMBERED)
		return true;
	for (uint64_t base = address & -REGION_SIZE; size && base < address + size;
	     base += REGION_SIZE)
		mark_in_region(get_region(table, base), base, address, address + size, true);
	return true;
}

uint64_t block_table_resize(struct block_table *table, uint64_t address, uint64_t size)
{
	struct bucket *bucket;
	struct entry *entry = find_entry(table, address, &bucket);
	uint64_t former = entry ? entry->size : 0;

	if (!entry)
		return 0;
	entry->size = MIN(size, VACANT - 1);
	entry->slack = size - former <= MOST_SLACK ? size - former : 0;
	table->bytes += entry->size - former;
	return former;
}

struct block_table block_table_copy(const struct block_table *table)
{
	struct block_table copy = {.count = table->count, .bytes = table->bytes};

	map_reserve(&copy.regions, table->regions.count);
	map_for_each (slot, &table->regions) {
		((struct region *)slot->pointer)->other_users++;
		map_slot(&copy.regions, slot->key)->pointer = slot->pointer;
	}
	return copy;
}

// The starts of the table's regions that overlap the range, which may be terabytes long.
static address_list regions_in(const struct block_table *table, uint64_t start, uint64_t size)
{
	address_list bases = {0};
	uint64_t first = start & -REGION_SIZE, length = size + (start - first);

	if (length >> REGION_BITS <= table->regions.count) {
		for (uint64_t base = first; base - first < length; base += REGION_SIZE)
			if (find_region(table, base))
				vec_push(&bases, base);
		return bases;
	}
	map_for_each (slot, &table->regions)
		if (((slot->key - 1) << REGION_BITS) - first < length)
			vec_push(&bases, (slot->key - 1) << REGION_BITS);
	return bases;
}

#define for_each_bucket_in(bucket, region, base, start, size)                                      \
	for (struct bucket **bucket = (region)->buckets ? bucket_of(region, MAX(base, start))      \
							: NULL;                                    \
	     (bucket) &&                                                                           \
	     (bucket) <= bucket_of(region, MIN((base) + REGION_SIZE, (start) + (size)) - 1);       \
	     (bucket)++)

bool block_table_has_history(const struct block_table *table, uint64_t start, uint64_t size)
{
	address_list bases = regions_in(table, start, size);
	bool found = false;

	vec_for_each (base, &bases) {
		const struct region *region = find_region(table, *base);

		for_each_bucket_in (bucket, region, *base, start, size)
			found |= *bucket != NULL;
	}
	vec_free(&bases);
	return found;
}

void block_table_forget_history(struct block_table *table, uint64_t start, uint64_t size)
{
	address_list bases =
		size && start + size > start ? regions_in(table, start, size) : (address_list){0};

	vec_for_each (base, &bases) {
		struct region *region = get_region(table, *base);

		mark_in_region(region, *base, start, start + size, false);
		for_each_bucket_in (bucket, region, *base, start, size)
			if (*bucket && !(*bucket)->count)
				free(TAKE_PTR(*bucket));
	}
	vec_free(&bases);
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
	struct heap_block *block = list->items + list->count;

	list->count += bucket->count - bucket->vacant;
	for (; entry < end; entry++)
		if (entry->size != VACANT)
			*block++ = (struct heap_block){start + entry->offset, entry->size,
						       entry->stack,          entry->generation,
						       entry->is_roomy,       entry->slack};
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

		if (region->other_users) {
			region->other_users--;
			continue;
		}
		for (size_t i = 0; region->buckets && i < BUCKETS; i++)
			free(region->buckets[i]);
		free(region->buckets);
		free(region->freed);
		free(region);
	}
	map_free(&table->regions);
	table->count = table->bytes = 0;
}
