// A hash table from non-zero 64-bit keys to 64-bit values or pointers. A zeroed one is empty.
// It is open-addressed and inline because it is consulted several times for each event.
#pragma once

#include "util/base.h"

struct map_slot {
	uint64_t key;
	union {
		uint64_t value;
		void *pointer;
	};
};

struct map {
	struct map_slot *slots;
	size_t count, capacity;
};

static inline size_t map_home(const struct map *map, uint64_t key)
{
	uint64_t mixed = (key ^ (key >> 32)) * 0x9e3779b97f4a7c15ULL;

	return (mixed >> 29) & (map->capacity - 1);
}

static inline struct map_slot *map_find(const struct map *map, uint64_t key)
{
	if (!map->count)
		return NULL;
	for (size_t i = map_home(map, key);; i = (i + 1) & (map->capacity - 1)) {
		if (!map->slots[i].key)
			return NULL;
		if (map->slots[i].key == key)
			return &map->slots[i];
	}
}

static inline void map_prefetch(const struct map *map, uint64_t key)
{
	if (map->count)
		prefetch(&map->slots[map_home(map, key)]);
}

static inline void *map_pointer(const struct map *map, uint64_t key)
{
	struct map_slot *slot = map_find(map, key);

	return slot ? slot->pointer : NULL;
}

// Finds the key's slot, or adds one with the value 0. Slots move when the table changes.
struct map_slot *map_slot(struct map *map, uint64_t key);
// Makes room for `count` keys in all, which is cheaper than growing step by step.
void map_reserve(struct map *map, size_t count);
void map_remove_slot(struct map *map, struct map_slot *slot);
void map_remove(struct map *map, uint64_t key);
void map_free(struct map *map);

#define map_for_each(slot, map)                                                                    \
	for (struct map_slot *slot = (map)->slots;                                                 \
	     (slot) && (slot) < (map)->slots + (map)->capacity; (slot)++)                          \
		if ((slot)->key)
