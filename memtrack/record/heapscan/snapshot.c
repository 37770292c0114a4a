#include "record/heapscan/snapshot.h"

enum {
	WORD = sizeof(uint64_t),
	MOST_CLAIMS = 8, // on one buffer; with more, it is no container's
};

void snapshot_close(struct snapshot *snapshot)
{
	uint32_t end = (uint32_t)snapshot->blocks.count;

	vec_reserve(&snapshot->pointers, 1);
	snapshot_add_pointer(snapshot, end, (struct pointer){end});
}

static int compare_claims(const void *left, const void *right)
{
	const struct used_words *a = left, *b = right;

	return (a->block > b->block) - (a->block < b->block);
}

static bool is_used(const struct used_words *used, uint32_t word)
{
	return used->first <= used->end ? word >= used->first && word < used->end
					: word >= used->first || word < used->end;
}

// A stack may still have an old copy of a container, so a word is in use if any claim says so.
static void mark_unused_room(struct snapshot *snapshot)
{
	const struct used_words *end = snapshot->used.items + snapshot->used.count;

	qsort(snapshot->used.items, snapshot->used.count, sizeof(*end), compare_claims);
	for (const struct used_words *first = snapshot->used.items, *last; first < end;
	     first = last) {
		for (last = first; last < end && last->block == first->block;)
			last++;
		if (last - first > MOST_CLAIMS)
			continue;
		for_each_pointer (pointer, snapshot, first->block) {
			const struct used_words *claim = first;

			while (claim < last && !is_used(claim, pointer->word))
				claim++;
			if (claim == last)
				pointer->strength = POINTER_STALE;
		}
	}
}

// Python's references lead to an object's start. Its collector's links lead to a header before
// that.
static void weigh_by_target(const struct snapshot *snapshot, struct pointer *pointer,
			    bool *is_exact)
{
	int word = python_object_word(snapshot->types[pointer->target]);

	if (word != NOT_PYTHON && pointer->into <= (uint32_t)word * WORD)
		pointer->strength = TAKE(pointer->into, 0) == (uint32_t)word * WORD
					    ? pointer->strength
					    : POINTER_IGNORED;
	if (is_exact && !pointer->into && pointer->strength == POINTER_STRONG)
		is_exact[pointer->target] = true;
}

static void weaken_if_to_coroutine(const struct snapshot *snapshot, struct pointer *pointer)
{
	if (pointer->strength == POINTER_STRONG &&
	    (snapshot->types[pointer->target] & TYPE_NAME_MASK) == snapshot->coroutine_name)
		pointer->strength = POINTER_WEAK;
}

// Each is a root by itself.
static void weaken_pointers_to_coroutines(struct snapshot *snapshot)
{
	bool has_any = false;

	vec_for_each (root, &snapshot->roots)
		has_any |= root->is_coroutine;
	if (!has_any)
		return;
	vec_for_each (pointer, &snapshot->pointers)
		weaken_if_to_coroutine(snapshot, pointer);
	vec_for_each (root, &snapshot->root_pointers)
		if (!snapshot->roots.items[root->root].is_coroutine)
			weaken_if_to_coroutine(snapshot, &root->pointer);
}

// An address that fits in 32 bits is as likely to be a number.
static enum pointer_strength strength_into_middle(const struct snapshot *snapshot, uint32_t target)
{
	return snapshot->blocks.items[target].address >> 32 ? POINTER_WEAK : POINTER_STALE;
}

static bool are_alike(const struct snapshot *snapshot, uint32_t first, uint32_t second)
{
	const struct heap_block *a = &snapshot->blocks.items[first],
				*b = &snapshot->blocks.items[second];

	return requested_size(a) == requested_size(b) &&
	       stack_site_in(&snapshot->sites, a->stack).line ==
		       stack_site_in(&snapshot->sites, b->stack).line;
}

// A pointer into a block's middle is as good as any if there is no other kind, as with a string
// that follows its length. So is a link of an intrusive list.
void snapshot_weigh_pointers(struct snapshot *snapshot)
{
	AUTO_FREE bool *is_exact = xcalloc(snapshot->blocks.count + 1, sizeof(bool));

	if (snapshot->used.count)
		mark_unused_room(snapshot);
	weaken_pointers_to_coroutines(snapshot);
	vec_for_each (pointer, &snapshot->pointers)
		weigh_by_target(snapshot, pointer, is_exact);
	vec_for_each (root, &snapshot->root_pointers)
		weigh_by_target(snapshot, &root->pointer,
				snapshot->roots.items[root->root].kind == ROOT_VARIABLE ? is_exact
											: NULL);
	for (uint32_t block = 0; block < snapshot->blocks.count; block++)
		for_each_pointer (pointer, snapshot, block)
			if (pointer->into && pointer->strength == POINTER_STRONG &&
			    is_exact[pointer->target] &&
			    !are_alike(snapshot, block, pointer->target))
				pointer->strength = strength_into_middle(snapshot, pointer->target);
	vec_for_each (root, &snapshot->root_pointers)
		if (root->pointer.into && root->pointer.strength == POINTER_STRONG &&
		    is_exact[root->pointer.target])
			root->pointer.strength =
				strength_into_middle(snapshot, root->pointer.target);
}

void snapshot_free(struct snapshot *snapshot)
{
	vec_free(&snapshot->blocks);
	vec_free(&snapshot->pools);
	vec_free(&snapshot->sites);
	free(TAKE_PTR(snapshot->types));
	free(TAKE_PTR(snapshot->has_one_owner));
	vec_free(&snapshot->pointers);
	vec_free(&snapshot->first_pointers);
	vec_free(&snapshot->roots);
	vec_free(&snapshot->root_pointers);
	vec_free(&snapshot->used);
}
