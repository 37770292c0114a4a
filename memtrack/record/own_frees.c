// mimalloc 3 and snmalloc allocate records for a thread inside that thread's first call, where they
// are no event. The records go back through a public free as the thread ends, where they would be.
// Only the blocks that the program holds tell such a free from the program's.
#include "record/state.h"

// Whether a block at this address may be older than the library, and so not be among those counted.
// mimalloc asks the kernel to put its arenas between 2 and 32 TiB, but they may end up anywhere.
static bool may_be_older(const struct space *space, uint64_t address)
{
	if (address >= 2ULL << 40 && address < 32ULL << 40)
		return false;
	vec_for_each (range, &space->mapped_before_allocator)
		if (address >= range->start && address < range->end)
			return true;
	return !space->mapped_before_allocator.count;
}

bool own_frees_note(struct recording *recording, const struct space *space,
		    const struct trace_event *event)
{
	struct own_frees *state = &recording->own_frees;
	bool is_heap_event = event->type == TRACE_ALLOC || event->type == TRACE_REALLOC ||
			     event->type == TRACE_FREE;

	if (!is_heap_event || !space->has_own_frees)
		return false;

	// Counted, since a block may be reported as reused before the realloc that gave it up.
	uint64_t given_up = event->type == TRACE_FREE      ? event->addr
			    : event->type == TRACE_REALLOC ? event->old_addr
							   : 0;
	struct map_slot *held =
		given_up ? map_find(&state->blocks, space_block_key(space, given_up)) : NULL;

	if (held && !--held->value)
		map_remove_slot(&state->blocks, held);
	if (event->type != TRACE_FREE)
		map_slot(&state->blocks, space_block_key(space, event->addr))->value++;
	// A forked child may also free the blocks that it has inherited.
	return event->type == TRACE_FREE && !held &&
	       !process_find_or_add(recording, (pid_t)event->pid)->is_forked &&
	       !may_be_older(space, event->addr);
}
