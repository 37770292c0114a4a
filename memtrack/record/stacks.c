#include "record/stacks.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

uint32_t stacks_add_location(struct stacks *stacks, const struct trace_location *location)
{
	uint32_t id = trace_writer_location(stacks->writer, location);

	stack_sites_note_location(&stacks->sites, id, location);
	return id;
}

static uint32_t write_jit_location(struct stacks *stacks, const char *name)
{
	struct trace_frame frame = {.function = name};

	return stacks_add_location(
		stacks, &(struct trace_location){"[jit]", 0, &frame, 1, .kind = TRACE_FRAME_JIT});
}

// Names the addresses that were written without a name, if theirs have come. A parent's name for an
// address is the last resort, since the child may have put other code there.
static void name_late(struct stacks *stacks, struct space *space, bool is_last_look)
{
	map_for_each (slot, &space->generated_points) {
		struct code_point *point = slot->pointer;

		if (!point->unnamed)
			continue;

		const struct jit_symbol *symbol = jit_names_find(space->jit->names, point->address);

		if (!symbol && is_last_look)
			symbol = jit_files_inherited(space->jit, point->address);
		if (symbol || is_last_look)
			trace_writer_late_name(stacks->writer, TAKE(point->unnamed, 0),
					       symbol ? symbol->name : NULL);
	}
	space->unnamed_checked_ns = monotonic_ns();
}

static uint32_t generated_location(struct stacks *stacks, struct space *space, pid_t tid,
				   struct code_point *point)
{
	bool is_new_batch = space->named_in != stacks->batch;
	struct jit_symbol *symbol = space_jit_symbol(space, tid, stacks->batch, point->address);

	if (is_new_batch && monotonic_ns() - space->unnamed_checked_ns > NS_PER_SECOND)
		name_late(stacks, space, false);

	uint32_t *location = symbol ? &symbol->location : &point->unnamed;

	if (!*location)
		*location = write_jit_location(stacks, symbol ? symbol->name : NULL);
	if (!symbol)
		stacks->unknown_jit_location = *location;
	return *location;
}

uint32_t stacks_locate(struct stacks *stacks, struct code_point *point)
{
	if (point->location)
		return point->location;

	struct trace_location location = module_locate(point->file->module, point->address);

	location.build_id = point->file->build_id;
	point->location = stacks_add_location(stacks, &location);
	return point->location;
}

uint32_t stacks_extend(struct stacks *stacks, uint32_t caller, uint32_t location)
{
	uint32_t id = trace_writer_stack(stacks->writer, caller, location);

	stack_sites_note_stack(&stacks->sites, id, caller, location);
	return id;
}

static uint32_t define_stack(struct stacks *stacks, uint32_t stack, const uint32_t *locations,
			     size_t count)
{
	size_t known = TAKE(stacks->newest.count, count);

	vec_reserve(&stacks->newest, count);
	for (size_t i = 0; i < count; i++) {
		struct stack_step *step = &stacks->newest.items[i];
		uint32_t location = locations[count - 1 - i];

		if (i >= known || step->caller != stack || step->location != location)
			*step = (struct stack_step){stack, location,
						    stacks_extend(stacks, stack, location)};
		stack = step->stack;
	}
	return stack;
}

uint32_t stacks_intern(struct stacks *stacks, struct space *space, pid_t tid,
		       struct code_point *const *points, size_t count, bool cut)
{
	uint32_t stack = cut ? TRACE_STACK_CUT : TRACE_STACK_ROOT;

	vec_reserve(&stacks->locations, count + 1);
	stacks->locations.count = count;
	stacks->was_cut = cut;

	uint32_t *locations = stacks->locations.items;

	for (size_t i = 0; i < count; i++)
		// Generated code comes and goes, so its name is looked up each time.
		locations[i] = points[i]->location
				       ?: points[i]->file
					  ? stacks_locate(stacks, points[i])
					  : generated_location(stacks, space, tid, points[i]);

	uint64_t hash = XXH3_64bits_withSeed(locations, count * sizeof(*locations), stack) ?: 1;
	const struct map_slot *known = map_find(&stacks->by_hash, hash);

	if (known)
		return (uint32_t)known->value;
	stack = define_stack(stacks, stack, locations, count);
	map_slot(&stacks->by_hash, hash)->value = stack;
	return stack;
}

void stacks_forget_space(struct stacks *stacks, struct space *space)
{
	if (!space->jit)
		return;
	jit_files_update(space->jit, space->jitdump_path);
	name_late(stacks, space, true);
}

void stacks_free(struct stacks *stacks)
{
	vec_free(&stacks->locations);
	vec_free(&stacks->newest);
	map_free(&stacks->by_hash);
	stack_sites_free(&stacks->sites);
}
