// Puts each block in a step under the nearest root, by a breadth-first search.
//
// Variables go first, then frames from the outermost in, and then the other roots. Weak and stale
// pointers place only what is left after that.
#include <string.h>

#include "record/heapscan/holder_tree.h"

enum {
	MOST_STEPS = 1 << 18, // after which a block joins its parent's
	MOST_LINKS = 16,      // links are among a block's first pointers
	LOOK_AHEAD = 6,       // blocks
};

struct placer {
	struct placement *placement;
	struct holder_tree *tree;
	struct snapshot *snapshot;
	uint32_t placed,
		followed;     // how much of the order is filled, and has had its pointers followed
	struct map children;  // a step, a name and a line -> the step below it
	struct map decisions; // a step, a type and a stack -> the step for such a block
	struct map contexts;  // a step and the line from which its own was called
	struct map linked_lines; // two lines whose blocks are links of one structure
	struct map former_steps; // a stack -> the former tree's step that had most of it
	const struct holder_tree *former;
	VEC(uint32_t) pending;
	const uint64_t *may_be_mutual; // see find_mutual_links()
};

static uint32_t type_of(const struct snapshot *snapshot, uint32_t block)
{
	return snapshot->types[block] & TYPE_NAME_MASK;
}

static bool have_one_shape(const struct snapshot *snapshot, uint32_t first, uint32_t second)
{
	return snapshot->types[first] == snapshot->types[second] &&
	       (snapshot->types[first] || requested_size(&snapshot->blocks.items[first]) ==
						  requested_size(&snapshot->blocks.items[second]));
}

static uint32_t child_step(struct placer *placer, struct holder_step step)
{
	struct map_slot *slot =
		map_slot(&placer->children, key_of(step.parent, step.name, step.kind));

	slot->value = slot->value ?: holder_tree_add_step(placer->tree, step);
	return (uint32_t)slot->value;
}

// A structure that recurs, as a tree of vectors does, comes back to a step above. But one line,
// such as that which makes every list, may serve unrelated levels: their callers tell those apart.
static uint32_t choose_step(struct placer *placer, uint32_t parent, uint32_t type,
			    struct stack_site site)
{
	const struct holder_step *steps = placer->tree->steps.items;
	unsigned int repeats = 0;

	for (uint32_t above = parent; steps[above].depth; above = steps[above].parent) {
		if (steps[above].name != type || steps[above].kind != stack_site_kind(site))
			continue;
		// A buffer belongs to the type above it.
		if (above != parent && !type && steps[above].depth > 1 &&
		    steps[steps[above].parent].name != steps[parent].name)
			continue;
		if (above == parent || repeats++ ||
		    map_find(&placer->contexts, key_of(above, site.context, 0)))
			return above;
	}
	if (steps[parent].depth + 1 == TRACE_MAX_HOLDER_DEPTH ||
	    placer->tree->steps.count >= MOST_STEPS)
		return parent;

	uint32_t step = child_step(
		placer, (struct holder_step){parent, type, stack_site_kind(site), site.stack});

	map_slot(&placer->contexts, key_of(step, site.context, 0));
	return step;
}

static uint32_t step_below(struct placer *placer, uint32_t parent, uint32_t block)
{
	const uint32_t type = type_of(placer->snapshot, block);
	struct map_slot *slot =
		map_slot(&placer->decisions,
			 key_of(parent, type, placer->snapshot->blocks.items[block].stack));

	slot->value =
		slot->value ?: choose_step(placer, parent, type, site_of(placer->snapshot, block));
	return (uint32_t)slot->value;
}

static bool points_back(const struct snapshot *snapshot, uint32_t block, uint32_t source)
{
	int left = MOST_LINKS;

	for_each_pointer (pointer, snapshot, block)
		if (pointer->target == source || !--left)
			return left;
	return false;
}

// With LAST_POINTER_WORD, at any word.
static bool points_to_its_like(const struct snapshot *snapshot, uint32_t block, uint32_t word)
{
	int left = MOST_LINKS;

	for_each_pointer (pointer, snapshot, block)
		if (!--left || ((word == LAST_POINTER_WORD || pointer->word == word) &&
				have_one_shape(snapshot, block, pointer->target)))
			return left;
	return false;
}

// Blocks of one size from two lines are links of one list if the same field leads on from both.
static bool is_link(struct placer *placer, uint32_t source, const struct pointer *pointer)
{
	const struct snapshot *snapshot = placer->snapshot;

	if (!have_one_shape(snapshot, source, pointer->target))
		return false;

	const uint32_t first = stack_site_kind(site_of(snapshot, source)),
		       second = stack_site_kind(site_of(snapshot, pointer->target));
	const uint64_t key = key_of(MIN(first, second), MAX(first, second),
				    (uint32_t)requested_size(&snapshot->blocks.items[source]));

	if (snapshot->types[source] || first == second || map_find(&placer->linked_lines, key))
		return true;
	return points_to_its_like(snapshot, pointer->target, pointer->word) &&
	       map_slot(&placer->linked_lines, key);
}

// A bit for each block, which is clear if none of its targets points back to it. Finding that out
// in the order of the addresses spares the search two jumps for each block.
static uint64_t *find_mutual_links(const struct snapshot *snapshot)
{
	const uint32_t count = (uint32_t)snapshot->blocks.count;
	AUTO_FREE uint32_t *sources =
		xcalloc(count + 1, sizeof(*sources)); // a bit for each, hashed
	uint64_t *bits = xcalloc(count / 64 + 1, sizeof(*bits));

	for (uint32_t block = 0; block < count; block++)
		for_each_pointer (pointer, snapshot, block)
			sources[pointer->target] |= 1U << block % 31;
	for (uint32_t block = 0; block < count; block++)
		for_each_pointer (pointer, snapshot, block)
			bits[block / 64] |= (sources[block] >> pointer->target % 31 & 1ULL)
					    << block % 64;
	return bits;
}

static void put(struct placer *placer, uint32_t block, uint32_t parent, uint32_t step)
{
	placer->placement->steps[block] = step;
	placer->placement->parents[block] = parent;
	placer->placement->order[placer->placed++] = block;
}

// A structure that is linked both ways is taken whole, or the holders of its two ends would each
// get a half.
static void place(struct placer *placer, uint32_t block, uint32_t parent, uint32_t step)
{
	const struct snapshot *snapshot = placer->snapshot;

	put(placer, block, parent, step);
	if (!(placer->may_be_mutual[block / 64] >> block % 64 & 1))
		return;
	for (;; block = placer->pending.items[--placer->pending.count]) {
		for_each_pointer (pointer, snapshot, block) {
			if (pointer->word >= LINK_WORDS)
				break;
			if (pointer->strength != POINTER_STRONG ||
			    placer->placement->steps[pointer->target] ||
			    !have_one_shape(snapshot, block, pointer->target) ||
			    !points_back(snapshot, pointer->target, block) ||
			    !is_link(placer, block, pointer))
				continue;
			put(placer, pointer->target, block, step);
			vec_push(&placer->pending, pointer->target);
		}
		if (!placer->pending.count)
			return;
	}
}

static void expect_block(const struct placer *placer, uint32_t block)
{
	prefetch(&placer->placement->steps[block]);
	prefetch(&placer->placement->parents[block]);
	prefetch(&placer->snapshot->blocks.items[block].size);
	prefetch(&placer->snapshot->blocks.items[block].slack);
	prefetch(&placer->snapshot->types[block]);
	prefetch(&placer->snapshot->first_pointers.items[block]);
}

// In a hash table the search jumps all over the heap, and would mostly wait for memory.
static void look_ahead(const struct placer *placer)
{
	const struct snapshot *snapshot = placer->snapshot;
	const uint32_t *next = placer->placement->order + placer->followed,
		       *firsts = snapshot->first_pointers.items;
	int left = MOST_LINKS;

	if (placer->placed - placer->followed <= 3 * LOOK_AHEAD)
		return;
	expect_block(placer, next[3L * LOOK_AHEAD]);
	prefetch(snapshot->pointers.items + firsts[next[2L * LOOK_AHEAD]]);
	for_each_pointer (pointer, snapshot, next[LOOK_AHEAD]) {
		if (!left--)
			break;
		expect_block(placer, pointer->target);
	}
}

static void follow(struct placer *placer, enum pointer_strength weakest)
{
	const struct snapshot *snapshot = placer->snapshot;
	const uint32_t *steps = placer->placement->steps;

	while (placer->followed < placer->placed) {
		look_ahead(placer);

		const uint32_t block = placer->placement->order[placer->followed++];
		const struct pointer *end =
			snapshot->pointers.items + snapshot->first_pointers.items[block + 1];

		for_each_pointer (pointer, snapshot, block) {
			if (end - pointer > MOST_LINKS)
				expect_block(placer, pointer[MOST_LINKS].target);
			if (pointer->strength <= weakest && !steps[pointer->target])
				place(placer, pointer->target, block,
				      is_link(placer, block, pointer)
					      ? steps[block]
					      : step_below(placer, steps[block], pointer->target));
		}
	}
}

static uint32_t copy_former_step(struct placer *placer, uint32_t former)
{
	struct holder_step step = placer->former->steps.items[former];

	step.parent = step.parent ? copy_former_step(placer, step.parent) : NO_STEP;
	return child_step(placer, step);
}

// To destroy a container, a program often first moves it to a local variable. A scan that its first
// free has set off finds it there, and gives it back to the variable that had it.
static void find_former_steps(struct placer *placer)
{
	const struct holder_tree *former = placer->former;

	vec_for_each (held, &former->held) {
		struct map_slot *slot = map_slot(&placer->former_steps, held->stack + 1ULL);

		if (!slot->pointer ||
		    held->bytes > ((const struct held_blocks *)slot->pointer)->bytes)
			slot->pointer = held;
	}
}

static void place_under_root(struct placer *placer, const struct root_pointer *root)
{
	const uint32_t block = root->pointer.target;

	if (placer->placement->steps[block])
		return;

	const uint32_t stack = placer->snapshot->blocks.items[block].stack;
	const struct held_blocks *held =
		stack && placer->snapshot->roots.items[root->root].kind != ROOT_VARIABLE
			? map_pointer(&placer->former_steps, stack + 1ULL)
			: NULL;

	place(placer, block, NO_BLOCK,
	      held && placer->former->steps.items[held->step].root_kind == ROOT_VARIABLE
		      ? copy_former_step(placer, held->step)
		      : step_below(placer, placer->placement->root_steps[root->root], block));
}

// Some pointers probably lead into a structure that another root has: a variable's second field
// that leads to blocks of one kind, and a variable that is named like a cursor.
static bool may_only_borrow(struct placer *placer, const struct root_pointer *pointer,
			    struct map *firsts)
{
	const struct snapshot *snapshot = placer->snapshot;
	const struct root *root = &snapshot->roots.items[pointer->root];
	const uint32_t block = pointer->pointer.target;

	if (root->is_cursor && points_to_its_like(snapshot, block, LAST_POINTER_WORD))
		return true;
	if (!root->variable || site_of(snapshot, block).container)
		return false;

	struct map_slot *slot =
		map_slot(firsts, key_of(root->variable, stack_site_kind(site_of(snapshot, block)),
					(uint32_t)requested_size(&snapshot->blocks.items[block])));

	slot->value = slot->value ?: pointer->root + 1ULL;
	return slot->value != pointer->root + 1ULL;
}

// Whether the pointer only marks a place among the links that another field of its variable holds.
static bool marks_place(const struct placer *placer, const struct root_pointer *pointer,
			const struct map *variables)
{
	const uint32_t block = pointer->pointer.target, parent = placer->placement->parents[block];
	const struct holder_step *step =
		&placer->tree->steps.items[placer->placement->steps[block]];
	const struct map_slot *holder = step->depth == 1 ? map_find(variables, step->root) : NULL;

	return holder && parent != NO_BLOCK && holder->value &&
	       holder->value == placer->snapshot->roots.items[pointer->root].variable;
}

static void place_under_variables(struct placer *placer)
{
	struct snapshot *snapshot = placer->snapshot;
	VEC(struct root_pointer *) later = {0};
	struct map firsts = {0}, variables = {0};

	vec_for_each (root, &snapshot->root_pointers) {
		if (snapshot->roots.items[root->root].kind != ROOT_VARIABLE ||
		    root->pointer.strength != POINTER_STRONG)
			continue;
		map_slot(&variables, placer->placement->root_steps[root->root])->value =
			snapshot->roots.items[root->root].variable;
		if (may_only_borrow(placer, root, &firsts))
			vec_push(&later, root);
		else
			place_under_root(placer, root);
	}
	follow(placer, POINTER_STRONG);
	vec_for_each (root, &later)
		if (marks_place(placer, *root, &variables))
			(*root)->pointer.strength = POINTER_WEAK;
		else
			place_under_root(placer, *root);
	follow(placer, POINTER_STRONG);
	vec_free(&later);
	map_free(&firsts);
	map_free(&variables);
}

static void place_under_other_roots(struct placer *placer, enum pointer_strength weakest)
{
	const struct snapshot *snapshot = placer->snapshot;

	for (size_t i = 0; i < snapshot->root_pointers.count; i++) {
		const struct root_pointer *root = &snapshot->root_pointers.items[i];

		if (i && root[-1].root != root->root)
			follow(placer, weakest);
		if (root->pointer.strength <= weakest)
			place_under_root(placer, root);
	}
	follow(placer, weakest);
}

// Blocks that no other lost block points to go first; the rest are in cycles.
static void place_lost(struct placer *placer)
{
	const struct snapshot *snapshot = placer->snapshot;
	const uint32_t count = (uint32_t)snapshot->blocks.count, *steps = placer->placement->steps;
	AUTO_FREE bool *is_pointed_to = xcalloc(count + 1, sizeof(bool));

	for (uint32_t block = 0; block < count; block++)
		if (!steps[block])
			for_each_pointer (pointer, snapshot, block)
				is_pointed_to[pointer->target] |=
					pointer->strength == POINTER_STRONG;
	for (int round = 0; round < 3; round++) {
		for (uint32_t block = 0; block < count && placer->placed < count; block++) {
			const bool is_collected = python_object_word(snapshot->types[block]) > 0;

			if (steps[block] ||
			    (is_pointed_to[block] && round < (is_collected ? 1 : 2)))
				continue;

			uint32_t root = child_step(
				placer,
				(struct holder_step){.name = is_collected ? snapshot->garbage_name
									  : snapshot->lost_name,
						     .root_kind = ROOT_OTHER});

			place(placer, block, NO_BLOCK, step_below(placer, root, block));
			follow(placer, POINTER_STRONG);
		}
	}
}

static void place_all(struct placement *placement, struct holder_tree *tree,
		      struct snapshot *snapshot, const struct holder_tree *former)
{
	AUTO_FREE uint64_t *may_be_mutual = find_mutual_links(snapshot);
	struct placer placer = {placement, tree, snapshot, .former = former,
				.may_be_mutual = may_be_mutual};

	tree->steps.count = 0;
	vec_push(&tree->steps, {0});
	vec_for_each (root, &snapshot->roots)
		placement->root_steps[root - snapshot->roots.items] =
			child_step(&placer, (struct holder_step){.name = root->name,
								 .root_kind = (uint8_t)root->kind});
	if (snapshot->is_before_fall)
		find_former_steps(&placer);
	place_under_variables(&placer);
	for (enum pointer_strength weakest = POINTER_STRONG; weakest <= POINTER_STALE; weakest++) {
		placement->held_count = placer.placed;
		if (placer.placed == snapshot->blocks.count)
			break;
		placer.followed = weakest == POINTER_STRONG ? placer.placed : 0;
		follow(&placer, weakest);
		place_under_other_roots(&placer, weakest);
	}
	if (placer.placed < snapshot->blocks.count)
		place_lost(&placer);
	map_free(&placer.children);
	map_free(&placer.decisions);
	map_free(&placer.contexts);
	map_free(&placer.linked_lines);
	map_free(&placer.former_steps);
	vec_free(&placer.pending);
}

// Among variables that are equally near, a container's several pointers beat a lone one.
static int compare_roots(const void *left, const void *right, void *context)
{
	const struct root_pointer *a = left, *b = right;
	const uint64_t *ranks = context;

	if (ranks[a->root] != ranks[b->root])
		return ranks[a->root] < ranks[b->root] ? -1 : 1;
	return (a->root > b->root) - (a->root < b->root)
		       ?: (a->address > b->address) - (a->address < b->address);
}

static void sort_roots(struct snapshot *snapshot)
{
	AUTO_FREE uint64_t *ranks = xcalloc(snapshot->roots.count + 1, sizeof(*ranks));
	AUTO_FREE uint32_t *counts = xcalloc(snapshot->roots.count + 1, sizeof(*counts));
	const uint64_t address_mask = (1ULL << 60) - 1;

	vec_for_each (pointer, &snapshot->root_pointers) {
		const uint64_t kind = snapshot->roots.items[pointer->root].kind;

		counts[pointer->root] += pointer->pointer.strength == POINTER_STRONG;
		ranks[pointer->root] =
			kind << 62 |
			(uint64_t)(kind == ROOT_VARIABLE && counts[pointer->root] < 2) << 61 |
			((kind == ROOT_FRAME ? ~pointer->address : pointer->address) &
			 address_mask);
	}
	if (snapshot->root_pointers.count)
		qsort_r(snapshot->root_pointers.items, snapshot->root_pointers.count,
			sizeof(struct root_pointer), compare_roots, ranks);
}

void placement_make(struct placement *placement, struct holder_tree *tree,
		    struct snapshot *snapshot, const struct holder_tree *former)
{
	const size_t count = snapshot->blocks.count + 1;

	*placement = (struct placement){
		xcalloc(count, sizeof(uint32_t)), xcalloc(count, sizeof(uint32_t)),
		xcalloc(count, sizeof(uint32_t)),
		.root_steps = xcalloc(snapshot->roots.count + 1, sizeof(uint32_t))};
	sort_roots(snapshot);
	place_all(placement, tree, snapshot, former);
	if (!back_pointers_weaken(snapshot, tree, placement))
		return;
	memset(placement->steps, 0, count * sizeof(uint32_t));
	place_all(placement, tree, snapshot, former);
}

void placement_free(struct placement *placement)
{
	free(placement->steps);
	free(placement->parents);
	free(placement->order);
	free(placement->root_steps);
}
