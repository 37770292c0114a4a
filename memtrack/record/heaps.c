// Some calls free all the blocks of a heap at once. The recorder remembers which blocks came from
// each heap that a call has named, and reports an ordinary free for each of them.
#include <string.h>

#include "binary/allocators/arenas.h"
#include "binary/allocators/functions.h"
#include "record/state.h"

struct heap_user {
	uint64_t selected; // the heap of its calls that name none, or 0
	bool selected_is_arena;
	uint64_t ended_heap;                // mimalloc is about to free its record of this one
	uint64_t moving_block, moving_heap; // of its last realloc
};

struct heaps {
	struct map heap_of;   // a block -> its heap
	struct map blocks_of; // a heap -> struct map, whose keys are the blocks
	struct map users;     // a tid -> struct heap_user
	bool knows_malloc, replaces_malloc;
};

static void *record_in(struct map *map, uint64_t key, size_t size)
{
	struct map_slot *slot = map_slot(map, key);

	if (!slot->pointer)
		slot->pointer = xcalloc(1, size);
	return slot->pointer;
}

static struct heaps *heaps_of(struct space *space)
{
	if (!space->heaps)
		space->heaps = xcalloc(1, sizeof(*space->heaps));
	return space->heaps;
}

static struct heap_user *user_of(struct heaps *heaps, const struct trace_event *event)
{
	return record_in(&heaps->users, event->tid ?: 1, sizeof(struct heap_user));
}

// Returns the heap that the block was in, or 0.
static uint64_t take_out(struct heaps *heaps, uint64_t block)
{
	struct map_slot *slot = block ? map_find(&heaps->heap_of, block) : NULL;
	uint64_t heap = slot ? slot->value : 0;

	if (slot) {
		map_remove_slot(&heaps->heap_of, slot);
		map_remove(map_pointer(&heaps->blocks_of, heap), block);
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
}

static bool stays_in_place(const struct trace_event *event)
{
	return event->type == TRACE_REALLOC && event->addr == event->old_addr;
}

// Whether an allocator other than the C library's serves malloc.
static bool replaces_malloc(const struct space *space)
{
	struct heaps *heaps = space->heaps;

	if (!TAKE(heaps->knows_malloc, true))
		vec_for_each (mapping, &space->mappings) {
			struct allocator_functions found = {0};

			if (mapping->file)
				allocator_functions_find(&found, mapping->file->module);
			heaps->replaces_malloc |= found.has_signature && found.malloc;
			vec_free(&found.list);
		}
	return heaps->replaces_malloc;
}

// An allocator that leaves malloc to the C library has only the calls of its own functions.
static bool uses_selected_heap(const struct recording *recording, const struct space *space,
			       const struct heap_user *user, uint32_t function)
{
	if (!user->selected || replaces_malloc(space))
		return user->selected;
	for (size_t i = 0; i < recording->function_ids.count; i++) {
		const struct entry_point *entry_point = entry_point_at(i);

		if (recording->function_ids.items[i] == function)
			return user->selected_is_arena
				       ? entry_point->traits & TRAIT_ARENA_FLAGS
				       : !strncmp(entry_point->symbol, "mi_", 3) ||
						 (entry_point->traits & TRAIT_CUSTOM);
	}
	return false;
}

// Another thread may be given the old block's address before the realloc is reported.
void heaps_note_move(const struct space *space, const struct trace_event *release)
{
	if (!space->heaps || release->type != TRACE_FREE)
		return;

	struct heap_user *user = user_of(space->heaps, release);

	user->moving_block = release->addr;
	user->moving_heap = take_out(space->heaps, release->addr);
}

// Where mimalloc's own call for that record was inlined, it was never reported as a block.
bool heaps_is_unreported(const struct space *space, const struct trace_event *event)
{
	struct heaps *heaps = space ? space->heaps : NULL;

	return heaps && event->type == TRACE_FREE &&
	       TAKE(user_of(heaps, event)->ended_heap, 0) == event->addr &&
	       !map_find(&heaps->heap_of, event->addr);
}

void heaps_note(struct recording *recording, const struct space *space,
		const struct trace_event *event)
{
	struct heaps *heaps = space ? space->heaps : NULL;

	if (heaps && event->type == TRACE_FREE)
		take_out(heaps, event->addr);
	if (!heaps || (event->type != TRACE_ALLOC && event->type != TRACE_REALLOC))
		return;

	struct heap_user *user = user_of(heaps, event);
	bool was_announced = TAKE(user->moving_block, 0) == event->addr;

	if (!stays_in_place(event))
		put_in(heaps, event->addr,
		       uses_selected_heap(recording, space, user, event->fn) ? user->selected : 0);
	else if (was_announced)
		put_in(heaps, event->addr, user->moving_heap);
}

void recording_place_block(struct space *space, const struct trace_event *event, uint64_t heap)
{
	if ((event->type == TRACE_ALLOC || event->type == TRACE_REALLOC) && !stays_in_place(event))
		put_in(heaps_of(space), event->addr, heap);
}

static void end_heap(struct recording *recording, struct space *space,
		     const struct trace_event *call, bool frees)
{
	struct heaps *heaps = space->heaps;
	AUTO_FREE struct map *blocks = heaps ? map_pointer(&heaps->blocks_of, call->addr) : NULL;

	if (!blocks)
		return;
	map_remove(&heaps->blocks_of, call->addr);
	map_for_each (slot, blocks) {
		struct trace_event release = *call;

		map_remove(&heaps->heap_of, slot->key);
		release.addr = slot->key;
		if (frees)
			recording_event(recording, space, &release);
	}
	map_free(blocks);
}

void recording_heap_call(struct recording *recording, struct space *space, size_t entry_point,
			 struct trace_event call)
{
	if (entry_point >= entry_point_count() || !call.addr)
		return;

	enum shape_kind kind = entry_point_at(entry_point)->shape.kind;
	bool is_arena = kind == SHAPE_CONTROL;

	if (kind == SHAPE_SELECT || (is_arena && (call.addr & ARENA_SELECTED))) {
		struct heap_user *user = user_of(heaps_of(space), &call);

		user->selected = is_arena ? call.addr - ARENA_SELECTED : call.addr;
		user->selected_is_arena = is_arena;
		return;
	}
	end_heap(recording, space, &call, kind != SHAPE_MERGE);
	if (is_arena || (entry_point_at(entry_point)->traits & TRAIT_CUSTOM))
		return;

	struct heap_user *user = user_of(heaps_of(space), &call);

	user->ended_heap = call.addr;
	// mimalloc goes back to the thread's first heap when the selected one ends.
	if (user->selected == call.addr)
		user->selected = 0;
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
		free(slot->pointer);
	map_free(&heaps->heap_of);
	map_free(&heaps->blocks_of);
	map_free(&heaps->users);
	free(heaps);
}
