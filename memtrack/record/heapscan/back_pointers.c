// Finds the fields that nearly always lead up their structure, as `parent` and `prev` do. They own
// nothing. If they counted, a pointer to one element would seem to share its whole container.
#include "record/heapscan/holder_tree.h"

enum {
	FEWEST_BACK_POINTERS = 8,
	NEAR_ANCESTORS = 3,       // a container's blocks may lie between an element and its parent
	ALWAYS_SAMPLED = 1 << 16, // blocks; then one in SAMPLE_STEP
	SAMPLE_STEP = 31,
};

static uint64_t field_key(const struct snapshot *snapshot, uint32_t block, uint32_t word)
{
	return key_of(snapshot->types[block],
		      snapshot->types[block] ? 0 : stack_site_kind(site_of(snapshot, block)), word);
}

static bool leads_up(const struct holder_tree *tree, const struct placement *placement,
		     uint32_t block, uint32_t target)
{
	const uint32_t own = placement->steps[block], other = placement->steps[target];

	// A structure that recurs leads on into a step above.
	if (placement->parents[target] == block)
		return false;
	for (int left = NEAR_ANCESTORS; left-- && (block = placement->parents[block]) != NO_BLOCK;)
		if (block == target)
			return true;
	return other < own &&
	       holder_tree_common_depth(tree, own, other) > tree->steps.items[other].depth;
}

// Counts, for each field, its pointers in the low half, and those that lead up in the high half.
static struct map count_fields(const struct holder_tree *tree, const struct placement *placement,
			       const struct snapshot *snapshot)
{
	struct map fields = {0};

	for (uint64_t i = 0; i < placement->held_count; i += i < ALWAYS_SAMPLED ? 1 : SAMPLE_STEP) {
		const uint32_t block = placement->order[i];

		for_each_pointer (pointer, snapshot, block) {
			if (pointer->word >= LINK_WORDS)
				break;
			if (pointer->strength == POINTER_STRONG)
				map_slot(&fields, field_key(snapshot, block, pointer->word))
					->value +=
					1 +
					((uint64_t)leads_up(tree, placement, block, pointer->target)
					 << 32);
		}
	}
	return fields;
}

bool back_pointers_weaken(struct snapshot *snapshot, const struct holder_tree *tree,
			  const struct placement *placement)
{
	CLEANUP(map_free) struct map fields = count_fields(tree, placement, snapshot);
	CLEANUP(map_free) struct map back_fields = {0};
	bool has_misled = false;

	map_for_each (slot, &fields)
		if (slot->value >> 32 >= FEWEST_BACK_POINTERS &&
		    (slot->value >> 32) * 4 >= (uint32_t)slot->value * 3ULL)
			map_slot(&back_fields, slot->key);
	for (uint32_t block = 0; back_fields.count && block < snapshot->blocks.count; block++) {
		for_each_pointer (pointer, snapshot, block) {
			if (pointer->word >= LINK_WORDS)
				break;
			if (pointer->strength != POINTER_STRONG ||
			    !map_find(&back_fields, field_key(snapshot, block, pointer->word)))
				continue;
			pointer->strength = POINTER_WEAK;
			has_misled |= placement->parents[pointer->target] == block;
		}
	}
	return has_misled;
}
