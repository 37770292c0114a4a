// mimalloc 3 takes a thread's records from its own heap, inside that thread's first call, where
// they are no event. It gives them back through its public free as the thread ends, where they
// would be. Only the blocks that the program holds tell such a free from the program's.
#include <string.h>

#include "record/state.h"

// The library is loaded by the time that a block is in its arenas, so the first answer stands.
static bool has_mimalloc_3(struct own_frees *state, const struct space *space)
{
	enum {
		UNKNOWN,
		ABSENT,
		PRESENT
	};
	uint64_t *answer = &map_slot(&state->spaces, space->id)->value;

	if (*answer == UNKNOWN) {
		*answer = ABSENT;
		vec_for_each (mapping, &space->mappings) {
			const char *name =
				mapping->file ? elf_file_soname(module_file(mapping->file->module))
					      : "";

			if (strstr(name, "libmimalloc") && strstr(name, ".so.3"))
				*answer = PRESENT;
		}
	}
	return *answer == PRESENT;
}

bool own_frees_note(struct own_frees *state, const struct space *space,
		    const struct trace_event *event)
{
	bool is_heap_event = event->type == TRACE_ALLOC || event->type == TRACE_REALLOC ||
			     event->type == TRACE_FREE;

	// A forked child may also free the blocks that it has inherited.
	if (event->type == TRACE_FORK)
		map_slot(&state->forked, event->pid);
	else if (event->type == TRACE_EXEC || event->type == TRACE_EXIT)
		map_remove(&state->forked, event->pid);
	if (!is_heap_event || !is_in_mimalloc_arenas(event->addr) || !has_mimalloc_3(state, space))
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
	return event->type == TRACE_FREE && !held && !map_find(&state->forked, event->pid);
}
