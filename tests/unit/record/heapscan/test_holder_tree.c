// Compares retained sizes with a model that takes a holder away and looks at what is still reached.
#include <string.h>

#include "record/heapscan/holder_tree.h"
#include "seeded.h"
#include "unit.h"

enum {
	GRAPHS = 400,
	MOST_BLOCKS = 120,
	MOST_ROOTS = 6,
	MOST_LINES = 8,
	NOBODY = -1,
	LOST_NAME = 1000,
};

static void add_block(struct snapshot *snapshot, uint64_t size, uint32_t stack)
{
	vec_push(&snapshot->blocks,
		 {(snapshot->blocks.count + 1) << 16, size, stack, .generation = 1});
}

// Stack N is the line N, and root N has the name N + 1.
static struct snapshot empty_snapshot(uint32_t blocks, uint32_t lines, uint32_t roots)
{
	struct snapshot snapshot = {.types = xcalloc(blocks, sizeof(uint32_t)),
				    .lost_name = LOST_NAME,
				    .rest_name = LOST_NAME + 1};

	for (uint32_t line = 0; line <= lines; line++)
		vec_push(&snapshot.sites, {line, line, line});
	for (uint32_t root = 0; root < roots; root++)
		vec_push(&snapshot.roots, {root + 1, root + 1});
	return snapshot;
}

// Mostly near blocks, so that there are long paths as well as cycles. No field has a meaning.
static struct snapshot random_snapshot(uint64_t seed)
{
	const uint32_t count = 2 + seeded_below(&seed, MOST_BLOCKS - 1),
		       roots = 1 + seeded_below(&seed, MOST_ROOTS);
	const uint32_t lines = 1 + seeded_below(&seed, MOST_LINES),
		       most_pointers = 3 + seeded_below(&seed, 2);
	struct snapshot snapshot = empty_snapshot(count, lines, roots);

	for (uint32_t block = 0; block < count; block++) {
		add_block(&snapshot, 512 + 8ULL * seeded_below(&seed, 3),
			  1 + seeded_below(&seed, lines));
		for (uint32_t left = seeded_below(&seed, most_pointers), word = 0; left--;) {
			uint32_t reach = seeded_below(&seed, 8) ? 6 : count;

			word += 1 + seeded_below(&seed, 20);
			snapshot_add_pointer(
				&snapshot, block,
				(struct pointer){(block + seeded_below(&seed, reach)) % count, 0,
						 word});
		}
	}
	for (uint32_t i = 0; i < roots + 2; i++)
		vec_push(&snapshot.root_pointers,
			 {8ULL * i, i % roots, {seeded_below(&seed, count)}});
	snapshot_close(&snapshot);
	return snapshot;
}

// What the roots reach without one of them, and without the blocks that are marked already.
static void mark_reached(const struct snapshot *snapshot, int without_root, const bool *is_gone,
			 bool *is_reached)
{
	memset(is_reached, 0, MOST_BLOCKS);
	vec_for_each (root, &snapshot->root_pointers)
		is_reached[root->pointer.target] |=
			(int)root->root != without_root && !is_gone[root->pointer.target];
	for (uint32_t round = 0; round < snapshot->blocks.count; round++)
		for (uint32_t block = 0; block < snapshot->blocks.count; block++)
			for_each_pointer (pointer, snapshot, block)
				is_reached[pointer->target] |=
					is_reached[block] && !is_gone[pointer->target];
}

static uint64_t retained_by_name(const struct holder_tree *tree, uint32_t name,
				 uint32_t wanted_bits)
{
	uint64_t bytes = 0;

	vec_for_each (held, &tree->held)
		if (tree->steps.items[tree->steps.items[held->step].root].name == name &&
		    (held->retainers & wanted_bits) == wanted_bits)
			bytes += held->bytes;
	return bytes;
}

static void a_root_retains_what_is_not_reached_without_it(MAYBE_UNUSED void **state)
{
	uint64_t all_retained = 0, all_shared = 0;

	for (uint64_t seed = 0; seed < GRAPHS; seed++) {
		CLEANUP(snapshot_free) struct snapshot snapshot = random_snapshot(seed);
		CLEANUP(holder_tree_free) struct holder_tree tree;
		bool none[MOST_BLOCKS] = {0}, with[MOST_BLOCKS], without[MOST_BLOCKS];
		uint64_t total = 0, lost = 0;

		holder_tree_build(&tree, &snapshot, &(struct holder_tree){0});
		mark_reached(&snapshot, NOBODY, none, with);
		for (uint32_t root = 0; root < snapshot.roots.count; root++) {
			uint64_t freed = 0;

			mark_reached(&snapshot, (int)root, none, without);
			for (uint32_t block = 0; block < snapshot.blocks.count; block++)
				freed += with[block] && !without[block]
						 ? snapshot.blocks.items[block].size
						 : 0;
			assert_int_equal(retained_by_name(&tree, root + 1, 1), freed);
			all_retained += freed;
			all_shared += retained_by_name(&tree, root + 1, 0) - freed;
		}
		for (uint32_t block = 0; block < snapshot.blocks.count; block++) {
			total += snapshot.blocks.items[block].size;
			lost += with[block] ? 0 : snapshot.blocks.items[block].size;
		}
		assert_int_equal(tree.bytes, total);
		assert_int_equal(retained_by_name(&tree, LOST_NAME, 0), lost);
	}
	assert_true(all_retained > all_shared / 10 && all_shared > all_retained / 10);
}

static bool is_at_or_below(const struct holder_tree *tree, uint32_t step, uint32_t above)
{
	while (step > above)
		step = tree->steps.items[step].parent;
	return step == above;
}

// Each block has a line of its own, so no step holds blocks of several depths.
static void a_step_retains_what_is_not_reached_without_its_blocks(MAYBE_UNUSED void **state)
{
	for (uint64_t seed = 0; seed < GRAPHS / 4; seed++) {
		CLEANUP(snapshot_free) struct snapshot snapshot = random_snapshot(seed);
		CLEANUP(holder_tree_free) struct holder_tree tree = {0};
		CLEANUP(placement_free) struct placement placement;
		bool none[MOST_BLOCKS] = {0}, is_gone[MOST_BLOCKS], with[MOST_BLOCKS],
		     without[MOST_BLOCKS];

		snapshot.sites.count = 0;
		for (uint32_t block = 0; block < snapshot.blocks.count; block++) {
			snapshot.blocks.items[block].stack = block;
			snapshot.blocks.items[block].size += 24ULL * block;
			vec_push(&snapshot.sites, {block + 1, block, block});
		}
		placement_make(&placement, &tree, &snapshot, &(struct holder_tree){0});

		AUTO_FREE uint32_t *retainers = retention_find(&tree, &snapshot, &placement);

		mark_reached(&snapshot, NOBODY, none, with);
		for (uint32_t step = 1; step < tree.steps.count; step++) {
			const unsigned int depth = tree.steps.items[step].depth;

			for (uint32_t block = 0; block < snapshot.blocks.count; block++)
				is_gone[block] = placement.steps[block] == step;
			mark_reached(&snapshot, NOBODY, is_gone, without);
			for (uint32_t block = 0; depth && block < snapshot.blocks.count; block++)
				if (with[block])
					assert_int_equal(is_at_or_below(&tree,
									placement.steps[block],
									step) &&
								 retainers[block] >> depth & 1,
							 !without[block]);
		}
	}
}

static size_t steps_of_list(uint32_t length, uint32_t lines, bool sizes_differ)
{
	CLEANUP(snapshot_free) struct snapshot snapshot = empty_snapshot(length, lines, 1);
	CLEANUP(holder_tree_free) struct holder_tree tree;
	uint64_t seed = 1;

	for (uint32_t block = 0; block < length; block++) {
		uint32_t line = 1 + seeded_below(&seed, lines);

		add_block(&snapshot, 32 + 8ULL * line * sizes_differ, line);
		if (block + 1 < length)
			snapshot_add_pointer(&snapshot, block, (struct pointer){block + 1});
	}
	vec_push(&snapshot.root_pointers, {0});
	snapshot_close(&snapshot);
	holder_tree_build(&tree, &snapshot, &(struct holder_tree){0});
	assert_int_equal(retained_by_name(&tree, 1, 1), tree.bytes);
	return tree.steps.count - 1;
}

static void the_tree_of_a_long_list_is_small(MAYBE_UNUSED void **state)
{
	assert_int_equal(steps_of_list(200000, 1, false), 2);
	assert_int_equal(steps_of_list(200000, 5, false), 2);
	assert_in_range(steps_of_list(200000, 50, true), 2, 2 * MOST_KEPT_STEPS);
}

// Two kinds of block take turns, so half of the links lead into the step above.
static void the_links_of_a_structure_that_recurs_are_no_back_pointers(MAYBE_UNUSED void **state)
{
	enum {
		LENGTH = 100
	};
	CLEANUP(snapshot_free) struct snapshot snapshot = empty_snapshot(LENGTH, 2, 2);
	CLEANUP(holder_tree_free) struct holder_tree tree;

	for (uint32_t block = 0; block < LENGTH; block++) {
		add_block(&snapshot, 32 << block % 2, 1 + block % 2);
		snapshot_add_pointer(&snapshot, block, (struct pointer){(block + 1) % LENGTH});
	}
	snapshot.roots.items[1].kind = ROOT_FRAME;
	vec_push(&snapshot.root_pointers, {0, 0, {0}});
	vec_push(&snapshot.root_pointers, {8, 1, {LENGTH / 2}});
	snapshot_close(&snapshot);
	holder_tree_build(&tree, &snapshot, &(struct holder_tree){0});
	assert_int_equal(retained_by_name(&tree, 1, 1), tree.bytes);
	assert_int_equal(tree.steps.count - 1, 3);
}

static void the_smallest_steps_become_one_and_keep_their_bytes(MAYBE_UNUSED void **state)
{
	const uint32_t count = 3 * MOST_KEPT_STEPS;
	CLEANUP(snapshot_free) struct snapshot snapshot = empty_snapshot(count, 1, count);
	CLEANUP(holder_tree_free) struct holder_tree tree;

	snapshot.rest_name = count + 1;
	for (uint32_t block = 0; block < count; block++) {
		add_block(&snapshot, block + 1, 1);
		vec_push(&snapshot.root_pointers, {8ULL * block, block, {block}});
	}
	snapshot_close(&snapshot);
	holder_tree_build(&tree, &snapshot, &(struct holder_tree){0});
	assert_in_range(tree.steps.count, MOST_KEPT_STEPS / 2, MOST_KEPT_STEPS + 2);
	assert_int_equal(tree.bytes, (uint64_t)count * (count + 1) / 2);
	assert_int_equal(retained_by_name(&tree, count, 1), count);
	assert_int_equal(retained_by_name(&tree, 1, 0), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_root_retains_what_is_not_reached_without_it),
		cmocka_unit_test(a_step_retains_what_is_not_reached_without_its_blocks),
		cmocka_unit_test(the_tree_of_a_long_list_is_small),
		cmocka_unit_test(the_links_of_a_structure_that_recurs_are_no_back_pointers),
		cmocka_unit_test(the_smallest_steps_become_one_and_keep_their_bytes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
