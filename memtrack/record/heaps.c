// Some calls free all the blocks of a heap at once. The recorder remembers which blocks came from
// each heap, and reports an ordinary free for each of them.
//
// A thread may have chosen its heap before the attach. Its blocks are then kept in a stand-in heap,
// until a later call shows which heap that is. If a heap that is older than the attach is freed
// before that, nothing says whether they went with it, and the process is marked.
//
// A block's heap is known from the call that allocated it: from its heap or theap argument or its
// MALLOCX_ARENA flag, or else from the thread's last mi_heap_set_default, mi_theap_set_default or
// thread.arena. If a thread chose its heap before the attach, that is learnt when it chooses
// another, from the former value that the call gives back.

#include "binary/allocators/arenas.h"
#include "binary/allocators/functions.h"
#include "record/state.h"

// A stand-in's key has this bit, then a tid or a part's address, and its family in the low bits.
#define STAND_IN (1ULL << 62)
enum {
	FAMILIES = FAMILY_OF_MALLOC
};

// How a call named a heap.
struct heap_name {
	uint64_t value; // 0 for the heap that the thread began with
	bool is_part;   // see TRAIT_NAMES_PART
};

struct heap_user {
	uint32_t tid;
	struct heap_name selected[FAMILIES]; // the heap of its calls that name none
	bool has_selected[FAMILIES];
	struct map owners; // its part of a heap -> that heap
	uint64_t argument; // of the call under way that concerns a whole heap
};

struct moving_block {
	uint64_t block, heap;
};

struct heaps {
	struct map heap_of;       // a block -> its heap
	struct map blocks_of;     // a heap -> struct map, whose keys are the blocks
	struct map users;         // a tid -> struct heap_user
	struct map moves;         // a struct move -> struct moving_block
	struct map created;       // the keys are the heaps that were made while memtrack watched
	struct heap_user *forker; // the thread that this process was forked from, until it runs
	struct heap_support support;
	unsigned int missed; // a bit for each family in which a choice of heap may have gone unseen
	size_t blocks_in_stand_ins[FAMILIES];
};

static void *record_in(struct map *map, uint64_t key, size_t size)
{
	struct map_slot *slot = map_slot(map, key);

	if (!slot->pointer)
		slot->pointer = xcalloc(1, size);
	return slot->pointer;
}

struct heap_support heaps_support_in(const struct space *space)
{
	struct heap_support all = {0};

	vec_for_each (mapping, &space->mappings) {
		if (!mapping->file)
			continue;

		struct heap_support one = allocator_heap_support(mapping->file->module);

		all.families |= one.families;
		all.malloc_family = all.malloc_family ?: one.malloc_family;
		all.shares_heaps |= one.shares_heaps;
	}
	return all;
}

// NULL while there is no need to know any block's heap.
static struct heaps *heaps_of(const struct recording *recording, struct space *space, bool is_named)
{
	bool may_have_missed = !recording->options->command && !space->needs_no_heaps;

	if (!space->heaps && (is_named || may_have_missed)) {
		struct heap_support support = heaps_support_in(space);
		unsigned int missed = may_have_missed ? support.families : 0;

		if (is_named || missed) {
			space->heaps = xmalloc(sizeof(*space->heaps));
			*space->heaps = (struct heaps){.support = support, .missed = missed};
		}
	}
	space->needs_no_heaps = !space->heaps;
	return space->heaps;
}

static struct heap_user *user_of(struct heaps *heaps, const struct trace_event *event)
{
	uint32_t tid = event->tid ?: 1;

	if (heaps->forker && tid == event->pid)
		map_slot(&heaps->users, tid)->pointer = TAKE_PTR(heaps->forker);

	struct heap_user *user = record_in(&heaps->users, tid, sizeof(*user));

	user->tid = tid;
	return user;
}

static uint64_t stand_in(uint64_t owner, enum allocator_family family)
{
	return STAND_IN | owner * FAMILIES | family;
}

static void count_blocks(struct heaps *heaps, uint64_t heap, int change)
{
	if (heap & STAND_IN)
		heaps->blocks_in_stand_ins[heap % FAMILIES] += (size_t)change;
}

// Returns the heap that the block was in, or 0.
static uint64_t take_out(struct heaps *heaps, uint64_t block)
{
	struct map_slot *slot = block ? map_find(&heaps->heap_of, block) : NULL;
	uint64_t heap = slot ? slot->value : 0;

	if (slot) {
		map_remove_slot(&heaps->heap_of, slot);
		map_remove(map_pointer(&heaps->blocks_of, heap), block);
		count_blocks(heaps, heap, -1);
	}
	return heap;
}

static void put_in(struct heaps *heaps, uint64_t block, uint64_t heap)
{
	take_out(heaps, block);
	if (!block || !heap)
		return;
	map_slot(&heaps->heap_of, block)->value = heap;
	map_slot(record_in(&heaps->blocks_of, heap, sizeof(struct map)), block);
	count_blocks(heaps, heap, 1);
}

// Takes every block out of a heap. The caller frees the map, whose keys are those blocks.
static struct map empty_heap(struct heaps *heaps, uint64_t heap)
{
	AUTO_FREE struct map *blocks = heap ? map_pointer(&heaps->blocks_of, heap) : NULL;

	if (!blocks)
		return (struct map){0};
	map_remove(&heaps->blocks_of, heap);
	map_for_each (slot, blocks) {
		map_remove(&heaps->heap_of, slot->key);
		count_blocks(heaps, heap, -1);
	}
	return *blocks;
}

static void move_blocks(struct heaps *heaps, uint64_t from, uint64_t to)
{
	struct map blocks = empty_heap(heaps, from);

	map_for_each (slot, &blocks)
		put_in(heaps, slot->key, to);
	map_free(&blocks);
}

// A part that no call has tied to a heap is of the first one, unless such a call was missed.
static uint64_t heap_named(const struct heaps *heaps, const struct heap_user *user,
			   struct heap_name name)
{
	if (!name.is_part || !name.value)
		return name.value;

	const struct map_slot *owner = map_find(&user->owners, name.value);

	if (owner)
		return owner->value;
	return heaps->missed & 1U << FAMILY_MIMALLOC ? stand_in(name.value, FAMILY_MIMALLOC) : 0;
}

static uint64_t selected_heap(const struct heaps *heaps, const struct heap_user *user,
			      enum allocator_family family)
{
	if (!user->has_selected[family] && (heaps->missed & 1U << family))
		return stand_in(user->tid, family);
	return heap_named(heaps, user, user->selected[family]);
}

// Unless the user has named a function that selects heaps, the user's functions are taken for
// wrappers into which one of the process's allocators was inlined.
static enum allocator_family family_of(const struct heaps *heaps,
				       const struct entry_point *function)
{
	if (function->family == FAMILY_CUSTOM && !(heaps->support.families & 1U << FAMILY_CUSTOM))
		return heaps->support.malloc_family ?: FAMILY_MIMALLOC;
	return function->family == FAMILY_OF_MALLOC ? heaps->support.malloc_family
						    : function->family;
}

static struct heap_name name_in(const struct entry_point *function, uint64_t value)
{
	return (struct heap_name){value, function->traits & TRAIT_NAMES_PART};
}

static bool stays_in_place(const struct trace_event *event)
{
	return event->type == TRACE_REALLOC && event->addr == event->old_addr;
}

void heaps_note(const struct space *space, const struct trace_event *event)
{
	if (space && space->heaps && event->type == TRACE_FREE)
		take_out(space->heaps, event->addr);
}

// Another thread may be given the old block's address before the realloc is reported.
void heaps_begin_move(const struct space *space, const struct move *move,
		      const struct trace_event *release)
{
	struct heaps *heaps = space->heaps;
	uint64_t heap = heaps && release->type == TRACE_FREE ? take_out(heaps, release->addr) : 0;

	if (heap)
		*(struct moving_block *)record_in(&heaps->moves, (uintptr_t)move,
						  sizeof(struct moving_block)) =
			(struct moving_block){release->addr, heap};
}

void heaps_end_move(const struct space *space, const struct move *move,
		    const struct trace_event *event)
{
	struct heaps *heaps = space ? space->heaps : NULL;
	AUTO_FREE struct moving_block *moving =
		heaps ? map_pointer(&heaps->moves, (uintptr_t)move) : NULL;

	if (!moving)
		return;
	map_remove(&heaps->moves, (uintptr_t)move);
	if (!event || stays_in_place(event))
		put_in(heaps, moving->block, moving->heap);
}

void recording_place_block(struct recording *recording, struct space *space,
			   const struct trace_event *event, size_t entry_point, uint64_t heap)
{
	struct heaps *heaps = heaps_of(recording, space, heap);

	if (!heaps || (event->type != TRACE_ALLOC && event->type != TRACE_REALLOC) ||
	    stays_in_place(event) || entry_point >= entry_point_count())
		return;

	const struct entry_point *function = entry_point_at(entry_point);
	const struct heap_user *user = user_of(heaps, event);

	put_in(heaps, event->addr,
	       heap ? heap_named(heaps, user, name_in(function, heap))
		    : selected_heap(heaps, user, family_of(heaps, function)));
}

// Before version 3.2, only the thread that destroys one of mimalloc's heaps can have used it.
static bool may_hold_unplaced_blocks(struct heaps *heaps, const struct heap_user *user,
				     enum allocator_family family, uint64_t heap)
{
	if (map_find(&heaps->created, heap))
		return false;
	if (family != FAMILY_MIMALLOC || heaps->support.shares_heaps)
		return heaps->blocks_in_stand_ins[family];

	const struct map *blocks = map_pointer(&heaps->blocks_of, stand_in(user->tid, family));

	return blocks && blocks->count;
}

static void clear_heap(struct recording *recording, struct space *space,
		       enum allocator_family family, struct trace_event call, uint64_t heap)
{
	struct heaps *heaps = space->heaps;
	struct map blocks = empty_heap(heaps, heap);

	map_for_each (slot, &blocks) {
		struct trace_event release = call;

		release.addr = slot->key;
		recording_event(recording, space, &release);
	}
	map_free(&blocks);
	if (may_hold_unplaced_blocks(heaps, user_of(heaps, &call), family, heap))
		blind_spots_mark(
			recording, (pid_t)call.pid,
			recording->options->command
				? "it freed a whole heap that it may have chosen before it was "
				  "forked, "
				  "so blocks that went with the heap may be shown as live"
				: "it freed a whole heap that a thread may have chosen before the "
				  "attach, so blocks that went with the heap may be shown as live; "
				  "start the program under memtrack to know");
}

// Arenas are known by their numbers, which each jemalloc counts for itself.
static bool has_several_jemallocs(const struct space *space)
{
	const struct code_file *first = NULL;

	vec_for_each (mapping, &space->mappings)
		if (mapping->file && mapping->file != first &&
		    (allocator_heap_support(mapping->file->module).families &
		     1U << FAMILY_JEMALLOC) &&
		    TAKE(first, mapping->file))
			return true;
	return false;
}

static void select_heap(struct heap_user *user, enum allocator_family family, struct heap_name name)
{
	user->selected[family] = name;
	user->has_selected[family] = true;
}

// `former` is 0 if the call did not say which heap it has replaced.
static void exchange_heap(struct heaps *heaps, struct heap_user *user,
			  const struct entry_point *function, uint64_t selected, uint64_t former)
{
	if (former && !user->has_selected[function->family])
		move_blocks(heaps, stand_in(user->tid, function->family),
			    heap_named(heaps, user, name_in(function, former)));
	select_heap(user, function->family, name_in(function, selected));
}

static void finish_heap_call(struct recording *recording, struct space *space,
			     const struct entry_point *function, struct trace_event call)
{
	struct heaps *heaps = space->heaps;
	struct heap_user *user = user_of(heaps, &call);
	uint64_t argument = TAKE(user->argument, 0), result = call.addr & ~HEAP_RESULT;
	enum shape_kind kind = function->shape.kind;
	bool is_control = kind == SHAPE_CONTROL;

	if (kind == SHAPE_CREATE || (is_control && argument == ARENA_CREATED)) {
		if (result && heaps->missed)
			map_slot(&heaps->created, result);
	} else if (!argument) {
		return; // its start was not seen
	} else if (kind == SHAPE_PART && result) {
		map_slot(&user->owners, result)->value = argument;
		move_blocks(heaps, stand_in(result, function->family), argument);
	} else if (kind == SHAPE_SELECT) {
		exchange_heap(heaps, user, function, argument, result);
	} else if (is_control && (argument & ARENA_SELECTED)) {
		exchange_heap(heaps, user, function, argument - ARENA_SELECTED, result);
	} else if (is_control) {
		clear_heap(recording, space, function->family, call, argument);
		if (has_several_jemallocs(space))
			blind_spots_mark(recording, (pid_t)call.pid,
					 "it freed an arena of one of several jemallocs, so blocks "
					 "in another's "
					 "arena of that number may be shown as freed");
	}
}

// mimalloc goes back to the thread's first heap when the selected one ends.
static void end_mimalloc_heap(struct heaps *heaps, struct heap_user *user, uint64_t heap)
{
	if (selected_heap(heaps, user, FAMILY_MIMALLOC) == heap)
		select_heap(user, FAMILY_MIMALLOC, (struct heap_name){0});
	map_remove(&heaps->created, heap);
}

void recording_heap_call(struct recording *recording, struct space *space, size_t entry_point,
			 struct trace_event call)
{
	if (entry_point >= entry_point_count() || !call.addr)
		return;

	const struct entry_point *function = entry_point_at(entry_point);
	struct heaps *heaps = heaps_of(recording, space, true);
	struct heap_user *user = user_of(heaps, &call);
	enum shape_kind kind = function->shape.kind;

	if (call.addr & HEAP_RESULT) {
		finish_heap_call(recording, space, function, call);
		return;
	}
	user->argument = call.addr;
	if (function->traits & TRAIT_NAMES_GROUP) {
		blind_spots_mark(recording, (pid_t)call.pid,
				 "it destroyed one of mimalloc's sub-processes, whose blocks "
				 "memtrack cannot "
				 "tell "
				 "from others, so they are shown as live");
	} else if (kind == SHAPE_SELECT && function->family == FAMILY_CUSTOM) {
		heaps->support.families |= 1U << FAMILY_CUSTOM;
		select_heap(user, FAMILY_CUSTOM, name_in(function, call.addr));
	} else if (kind == SHAPE_CLEAR || kind == SHAPE_MERGE) {
		if (kind == SHAPE_CLEAR)
			clear_heap(recording, space, function->family, call, call.addr);
		else
			move_blocks(heaps, call.addr, 0);
		if (function->family == FAMILY_MIMALLOC)
			end_mimalloc_heap(heaps, user, call.addr);
	}
}

static void copy_values(struct map *to, const struct map *from)
{
	*to = (struct map){0};
	map_for_each (slot, from)
		map_slot(to, slot->key)->value = slot->value;
}

// A child goes on with the choices of the thread that forked it. Events do not say which thread
// that was, so where there are several, any choice that one has made counts as missed.
struct heaps *heaps_fork(const struct heaps *parent)
{
	if (!parent)
		return NULL;

	struct heaps *heaps = xmalloc(sizeof(*heaps));
	const struct heap_user *only = parent->users.count ? NULL : parent->forker;

	*heaps = (struct heaps){.support = parent->support, .missed = parent->missed};
	map_for_each (slot, &parent->users) {
		const struct heap_user *user = slot->pointer;

		if (parent->users.count == 1) {
			only = user;
			break;
		}
		for (int family = 0; family < FAMILIES; family++)
			heaps->missed |= (unsigned int)user->has_selected[family] << family;
		heaps->missed |= (unsigned int)(user->owners.count > 0) << FAMILY_MIMALLOC;
	}
	if (only) {
		heaps->forker = xmalloc(sizeof(*only));
		*heaps->forker = *only;
		copy_values(&heaps->forker->owners, &only->owners);
		copy_values(&heaps->created, &parent->created);
	}
	return heaps;
}

static void free_user(struct heap_user *user)
{
	if (user)
		map_free(&user->owners);
	free(user);
}

void heaps_forget_ended_threads(struct heaps *heaps, const tid_list *running)
{
	if (!heaps || heaps->users.count <= 2 * running->count + MOST_ENDED_THREADS)
		return;

	struct map users = TAKE(heaps->users, (struct map){0});
	struct map blocks_of = TAKE(heaps->blocks_of, (struct map){0});

	vec_for_each (tid, running) {
		struct map_slot *slot = map_find(&users, (uint64_t)*tid);

		if (slot)
			map_slot(&heaps->users, slot->key)->pointer = TAKE_PTR(slot->pointer);
	}
	map_for_each (slot, &users)
		free_user(slot->pointer);
	// Each of them has left a stand-in behind, which is mostly empty.
	map_for_each (slot, &blocks_of) {
		struct map *blocks = slot->pointer;

		if (blocks->count) {
			map_slot(&heaps->blocks_of, slot->key)->pointer = blocks;
		} else {
			map_free(blocks);
			free(blocks);
		}
	}
	map_free(&users);
	map_free(&blocks_of);
}

void heaps_free(struct heaps *heaps)
{
	if (!heaps)
		return;
	map_for_each (slot, &heaps->blocks_of) {
		map_free(slot->pointer);
		free(slot->pointer);
	}
	map_for_each (slot, &heaps->users)
		free_user(slot->pointer);
	map_for_each (slot, &heaps->moves)
		free(slot->pointer);
	free_user(heaps->forker);
	map_free(&heaps->heap_of);
	map_free(&heaps->blocks_of);
	map_free(&heaps->users);
	map_free(&heaps->moves);
	map_free(&heaps->created);
	free(heaps);
}
