#include "record/heapscan/holder_tree.h"

#include <string.h>

uint32_t holder_tree_add_step(struct holder_tree *tree, struct holder_step step)
{
	if (!tree->steps.count)
		vec_push(&tree->steps, {0});

	const struct holder_step *parent = &tree->steps.items[step.parent];

	step.depth = step.parent ? parent->depth + 1 : 0;
	step.root = step.parent ? parent->root : (uint32_t)tree->steps.count;
	step.root_kind = step.parent ? parent->root_kind : step.root_kind;
	vec_push(&tree->steps, step);
	return (uint32_t)tree->steps.count - 1;
}

unsigned int holder_tree_common_depth(const struct holder_tree *tree, uint32_t a, uint32_t b)
{
	const struct holder_step *steps = tree->steps.items;

	if (steps[a].root != steps[b].root)
		return 0;
	while (a != b)
		if (a > b)
			a = steps[a].parent;
		else
			b = steps[b].parent;
	return steps[a].depth + 1U;
}

// Adds up blocks by their step, retainers and stack.
struct tally {
	struct holder_tree *tree;
	struct map groups, entries;
};

static void count(struct tally *tally, struct held_blocks held)
{
	struct holder_tree *tree = tally->tree;
	struct map_slot *slot =
		map_slot(&tally->groups, (uint64_t)held.step << 32 | held.retainers);

	slot->value = slot->value ?: tally->groups.count;
	slot = map_slot(&tally->entries, slot->value << 32 | held.stack);
	if (!slot->value) {
		vec_push(&tree->held, {held.step, held.stack, held.retainers});
		slot->value = tree->held.count;
	}
	tree->held.items[slot->value - 1].bytes += held.bytes;
	tree->held.items[slot->value - 1].blocks += held.blocks;
	tree->bytes += held.bytes;
}

static void tally_free(struct tally *tally)
{
	map_free(&tally->groups);
	map_free(&tally->entries);
}

static void count_blocks(struct holder_tree *tree, const struct snapshot *snapshot,
			 const uint32_t *steps, const uint32_t *retainers)
{
	CLEANUP(tally_free) struct tally tally = {tree};
	uint32_t pools = NO_STEP;

	for (uint32_t i = 0; i < snapshot->blocks.count; i++) {
		const struct heap_block *block = &snapshot->blocks.items[i];

		if (block->generation != GENERATION_UNLISTED)
			count(&tally, (struct held_blocks){steps[i], block->stack, retainers[i],
							   requested_size(block), 1});
	}
	vec_for_each (pool, &snapshot->pools) {
		pools = pools
				?: holder_tree_add_step(
					   tree, (struct holder_step){.name = snapshot->pools_name,
								      .root_kind = ROOT_OTHER});
		count(&tally, (struct held_blocks){pools, pool->stack, 1, requested_size(pool), 1});
	}
}

static int compare_sizes(const void *left, const void *right)
{
	const uint64_t *a = left, *b = right;

	return (*a < *b) - (*a > *b);
}

// For each step, a figure that is 0 if it is not needed, and never above its parent's.
static uint64_t *weigh_steps(const struct holder_tree *tree)
{
	uint64_t *weights = xcalloc(tree->steps.count, sizeof(*weights));

	vec_for_each (held, &tree->held)
		weights[held->step] += held->bytes + 1;
	for (size_t step = tree->steps.count; --step;)
		weights[tree->steps.items[step].parent] += weights[step];
	// A root that shares a large step keeps its name, even if it has nothing of its own.
	vec_for_each (share, &tree->shares) {
		uint64_t *root = &weights[tree->steps.items[share->other].root];

		*root = MAX(*root, weights[share->step]);
	}
	weights[NO_STEP] = UINT64_MAX;
	return weights;
}

// The weight that a step must exceed to be kept.
static uint64_t least_weight(const uint64_t *weights, size_t count)
{
	if (count <= MOST_KEPT_STEPS)
		return 0;

	AUTO_FREE uint64_t *sorted =
		memcpy(xcalloc(count, sizeof(*sorted)), weights, count * sizeof(*sorted));

	qsort(sorted, count, sizeof(*sorted), compare_sizes);
	return sorted[MOST_KEPT_STEPS];
}

// Keeps the largest steps. The others below each of those become one.
static void prune(struct holder_tree *kept, const struct holder_tree *whole, uint32_t rest_name)
{
	const size_t step_count = whole->steps.count;
	AUTO_FREE uint64_t *weights = weigh_steps(whole);
	AUTO_FREE uint32_t *moved = xcalloc(step_count, sizeof(*moved));
	AUTO_FREE uint32_t *rests = xcalloc(step_count, sizeof(*rests));
	CLEANUP(tally_free) struct tally tally = {kept};
	const uint64_t least = least_weight(weights, step_count);

	for (uint32_t i = 1; i < step_count; i++) {
		struct holder_step step = whole->steps.items[i];
		const uint32_t parent = TAKE(step.parent, moved[step.parent]);

		if (weights[i] > least)
			moved[i] = holder_tree_add_step(kept, step);
		else if (parent && weights[parent] <= least)
			moved[i] = step.parent;
		else if (weights[i])
			moved[i] = rests[parent] =
				rests[parent]
					?: holder_tree_add_step(
						   kept,
						   (struct holder_step){step.parent, rest_name,
									.root_kind = ROOT_OTHER});
	}
	vec_for_each (held, &whole->held) {
		struct held_blocks entry = *held;

		entry.step = moved[held->step];
		entry.retainers &= (2U << kept->steps.items[entry.step].depth) - 1;
		count(&tally, entry);
	}
	vec_for_each (share, &whole->shares) {
		uint32_t other = weights[share->other] > least
					 ? share->other
					 : whole->steps.items[share->other].root;

		if (moved[share->step] && (weights[share->step] > least || share->bytes > least) &&
		    weights[other] > least)
			vec_push(&kept->shares,
				 {moved[share->step], moved[other], share->bytes, share->blocks});
	}
}

void holder_tree_build(struct holder_tree *tree, struct snapshot *snapshot,
		       const struct holder_tree *former)
{
	struct holder_tree whole = {0};
	struct placement placement;

	snapshot_weigh_pointers(snapshot);
	placement_make(&placement, &whole, snapshot, former);

	AUTO_FREE uint32_t *retainers = retention_find(&whole, snapshot, &placement);

	count_blocks(&whole, snapshot, placement.steps, retainers);
	placement_free(&placement);
	*tree = (struct holder_tree){0};
	if (whole.steps.count)
		prune(tree, &whole, snapshot->rest_name);
	holder_tree_free(&whole);
}

void holder_tree_free(struct holder_tree *tree)
{
	vec_free(&tree->steps);
	vec_free(&tree->held);
	vec_free(&tree->shares);
}
