// A block would be freed with a step if every path from a root to it passes through that step. Each
// block starts with all the steps above it, and loses those that some pointer to it avoids. That
// can happen once for each step of its path, so the work is linear.
#include "record/heapscan/holder_tree.h"

enum {
	MOST_SHARES = 1 << 14,
	LOOK_AHEAD = 16, // blocks
};

struct retention {
	struct holder_tree *tree;
	const struct snapshot *snapshot;
	const struct placement *placement;
	uint32_t *retainers;
	VEC(uint32_t) changed;
	struct map shares;
};

// What is left to `target` by a pointer from a step, or from one of its blocks with `retainers`.
static uint32_t allowed_by(const struct retention *retention, uint32_t step, uint32_t retainers,
			   uint32_t target)
{
	const uint32_t own = retention->placement->steps[target];
	const unsigned int common = holder_tree_common_depth(retention->tree, step, own);

	return (retainers & (uint32_t)((1ULL << common) - 1)) |
	       1U << retention->tree->steps.items[own].depth;
}

static void note_share(struct retention *retention, uint32_t other, uint32_t target)
{
	struct holder_tree *tree = retention->tree;
	const uint32_t step = retention->placement->steps[target];
	const uint64_t key = (uint64_t)step << 32 | other;

	if (tree->steps.items[step].root == tree->steps.items[other].root ||
	    (tree->shares.count == MOST_SHARES && !map_find(&retention->shares, key)))
		return;

	struct map_slot *slot = map_slot(&retention->shares, key);

	if (!slot->value) {
		vec_push(&tree->shares, {step, other});
		slot->value = tree->shares.count;
	}
	tree->shares.items[slot->value - 1].bytes +=
		requested_size(&retention->snapshot->blocks.items[target]);
	tree->shares.items[slot->value - 1].blocks++;
}

static void restrict_to(struct retention *retention, uint32_t target, uint32_t allowed)
{
	if (!(retention->retainers[target] & ~allowed))
		return;
	retention->retainers[target] &= allowed;
	vec_push(&retention->changed, target);
}

// What else points to a standard container's node is an iterator. What else points to a Python
// object with one reference is left over from an earlier object, or is a number.
static bool has_one_owner(const struct retention *retention, uint32_t block)
{
	if (retention->snapshot->has_one_owner && retention->snapshot->has_one_owner[block])
		return true;

	const uint32_t step = retention->placement->steps[block];
	const enum container container = retention->tree->steps.items[step].kind % CONTAINERS;

	return container == CONTAINER_LIST || container == CONTAINER_TREE ||
	       container == CONTAINER_HASH_TABLE;
}

static void follow_block(struct retention *retention, uint32_t block, bool is_first_time)
{
	const struct placement *placement = retention->placement;
	// Python's own tables and caches point to much that they do not keep alive.
	const bool only_borrows =
		retention->snapshot->has_python &&
		retention->tree->steps.items[placement->steps[block]].root_kind == ROOT_OTHER;

	for_each_pointer (pointer, retention->snapshot, block) {
		// A block starts with what its parent allows, so that matters only after a change.
		if (placement->parents[pointer->target] == block
			    ? is_first_time
			    : pointer->strength != POINTER_STRONG || only_borrows ||
				      has_one_owner(retention, pointer->target))
			continue;
		restrict_to(retention, pointer->target,
			    allowed_by(retention, placement->steps[block],
				       retention->retainers[block], pointer->target));
		if (is_first_time)
			note_share(retention, placement->steps[block], pointer->target);
	}
}

// A stack mostly borrows, and keeps old pointers too. So it holds only what no variable does.
static void follow_variables(struct retention *retention)
{
	const struct snapshot *snapshot = retention->snapshot;

	vec_for_each (root, &snapshot->root_pointers) {
		const uint32_t step = retention->placement->root_steps[root->root];
		const uint32_t target = root->pointer.target;

		if (snapshot->roots.items[root->root].kind != ROOT_VARIABLE ||
		    root->pointer.strength != POINTER_STRONG)
			continue;
		restrict_to(retention, target, allowed_by(retention, step, 1, target));
		note_share(retention, step, target);
	}
}

// In the order of their addresses, which is kinder to the cache than that of the search.
static void follow_held_blocks(struct retention *retention)
{
	const uint32_t count = (uint32_t)retention->snapshot->blocks.count;
	AUTO_FREE bool *is_lost = xcalloc(count + 1, sizeof(bool));

	for (uint32_t i = retention->placement->held_count; i < count; i++)
		is_lost[retention->placement->order[i]] = true;
	for (uint32_t block = 0; block < count; block++)
		if (!is_lost[block])
			follow_block(retention, block, true);
}

// The search's order jumps all over the heap.
static void look_ahead(const struct retention *retention, const uint32_t *next)
{
	const struct placement *placement = retention->placement;
	const uint32_t later = next[2L * LOOK_AHEAD], parent = placement->parents[next[LOOK_AHEAD]];

	prefetch(&placement->parents[later]);
	prefetch(&placement->steps[later]);
	prefetch(&retention->retainers[later]);
	if (parent == NO_BLOCK)
		return;
	prefetch(&placement->steps[parent]);
	prefetch(&retention->retainers[parent]);
}

uint32_t *retention_find(struct holder_tree *tree, const struct snapshot *snapshot,
			 const struct placement *placement)
{
	struct retention retention = {tree, snapshot, placement,
				      xcalloc(snapshot->blocks.count + 1, sizeof(uint32_t))};

	for (uint32_t i = 0; i < snapshot->blocks.count; i++) {
		const uint32_t block = placement->order[i], parent = placement->parents[block];

		if (i + 2UL * LOOK_AHEAD < snapshot->blocks.count)
			look_ahead(&retention, placement->order + i);
		retention.retainers[block] =
			parent == NO_BLOCK
				? allowed_by(&retention, placement->steps[block], UINT32_MAX, block)
				: allowed_by(&retention, placement->steps[parent],
					     retention.retainers[parent], block);
	}
	follow_variables(&retention);
	follow_held_blocks(&retention);
	while (retention.changed.count)
		follow_block(&retention, retention.changed.items[--retention.changed.count], false);
	vec_free(&retention.changed);
	map_free(&retention.shares);
	return retention.retainers;
}
