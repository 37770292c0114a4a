#include "util/map.h"

enum {
	SPARSE_BELOW = 8192
};

static void grow(struct map *map, size_t capacity)
{
	struct map old = *map;

	map->capacity = capacity;
	map->slots = xcalloc(map->capacity, sizeof(*map->slots));
	map_for_each (slot, &old) {
		size_t i = map_home(map, slot->key);

		while (map->slots[i].key)
			i = (i + 1) & (map->capacity - 1);
		map->slots[i] = *slot;
	}
	free(old.slots);
}

void map_reserve(struct map *map, size_t count)
{
	size_t capacity = 16;

	while (capacity <= 2 * count)
		capacity *= 2;
	if (capacity > map->capacity)
		grow(map, capacity);
}

struct map_slot *map_slot(struct map *map, uint64_t key)
{
	// A small table is kept sparse: room is cheap there, and each collision is a missed branch.
	if (map->count * (map->capacity < SPARSE_BELOW ? 16 : 2) >= map->capacity)
		grow(map, map->capacity ? map->capacity * 2 : 16);

	size_t i = map_home(map, key);

	while (map->slots[i].key && map->slots[i].key != key)
		i = (i + 1) & (map->capacity - 1);
	if (!map->slots[i].key) {
		map->slots[i].key = key;
		map->count++;
	}
	return &map->slots[i];
}

// Closes the gap by moving later slots back, so that no tombstones build up.
void map_remove_slot(struct map *map, struct map_slot *slot)
{
	size_t mask = map->capacity - 1;
	size_t gap = (size_t)(slot - map->slots);

	for (size_t i = (gap + 1) & mask; map->slots[i].key; i = (i + 1) & mask) {
		size_t displacement = (i - map_home(map, map->slots[i].key)) & mask;

		if (displacement >= ((i - gap) & mask)) {
			map->slots[gap] = map->slots[i];
			gap = i;
		}
	}
	map->slots[gap] = (struct map_slot){0};
	map->count--;
}

void map_remove(struct map *map, uint64_t key)
{
	struct map_slot *slot = map_find(map, key);

	if (slot)
		map_remove_slot(map, slot);
}

void map_free(struct map *map)
{
	free(map->slots);
	*map = (struct map){0};
}
