#include "record/stacks.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

static uint32_t write_jit_location(struct stacks *stacks, const char *name)
{
	struct trace_frame frame = {.function = name};

	return trace_writer_location(
		stacks->writer,
		&(struct trace_location){"[jit]", 0, &frame, 1, .kind = TRACE_FRAME_JIT});
}

static uint32_t jit_location(struct stacks *stacks, struct jit_symbol *symbol)
{
	uint32_t *location = symbol ? &symbol->location : &stacks->unknown_jit_location;

	if (!*location)
		*location = write_jit_location(stacks, symbol ? symbol->name : NULL);
	return *location;
}

static uint32_t generated_location(struct stacks *stacks, struct space *space, pid_t tid,
				   uint64_t address)
{
	struct jit_symbol *symbol = space_jit_symbol(space, tid, stacks->batch, address);

	if (symbol || !jit_names_has_file(space->jit_names, JIT_DUMP))
		return jit_location(stacks, symbol);

	struct map_slot *slot = map_slot(&stacks->late_name_ids, space_block_key(space, address));

	if (!slot->value) {
		slot->value = PROVISIONAL_ID | stacks->late_names.count;
		vec_push(&stacks->late_names, {space, tid, address, 0});
	}
	return (uint32_t)slot->value;
}

static uint32_t point_location(struct stacks *stacks, struct space *space, pid_t tid,
			       struct code_point *point)
{
	// Generated code comes and goes, so its name is looked up each time.
	if (!point->file)
		return generated_location(stacks, space, tid, point->address);

	struct trace_location location = module_locate(point->file->module, point->address);

	location.build_id = point->file->build_id;
	point->location = trace_writer_location(stacks->writer, &location);
	return point->location;
}

uint32_t stacks_extend(struct stacks *stacks, uint32_t caller, uint32_t location)
{
	if (!((caller | location) & PROVISIONAL_ID))
		return trace_writer_stack(stacks->writer, caller, location);

	struct map_slot *slot =
		map_slot(&stacks->late_stack_ids, (uint64_t)caller << 32 | location);

	if (!slot->value) {
		slot->value = PROVISIONAL_ID | stacks->late_stacks.count;
		vec_push(&stacks->late_stacks, {caller, location, 0});
	}
	return (uint32_t)slot->value;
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
		locations[i] = points[i]->location ?: point_location(stacks, space, tid, points[i]);

	uint64_t hash = XXH3_64bits_withSeed(locations, count * sizeof(*locations), stack) ?: 1;
	const struct map_slot *known = map_find(&stacks->by_hash, hash);

	if (known)
		return (uint32_t)known->value;
	while (count)
		stack = stacks_extend(stacks, stack, locations[--count]);
	map_slot(&stacks->by_hash, hash)->value = stack;
	return stack;
}

static bool settle_name(struct stacks *stacks, struct late_name *name, bool force)
{
	if (!name->location) {
		struct jit_symbol *symbol =
			space_jit_symbol(name->space, name->tid, stacks->batch, name->address);

		if (symbol || force)
			name->location = jit_location(stacks, symbol);
	}
	return name->location;
}

// The recursion is as deep as the stack, which --max-frames bounds.
bool stacks_settle(struct stacks *stacks, uint32_t *stack, bool force)
{
	if (!(*stack & PROVISIONAL_ID))
		return true;

	struct late_stack *late = &stacks->late_stacks.items[*stack & ~PROVISIONAL_ID];

	if (!late->stack) {
		if (late->location & PROVISIONAL_ID) {
			struct late_name *name =
				&stacks->late_names.items[late->location & ~PROVISIONAL_ID];

			if (!settle_name(stacks, name, force))
				return false;
			late->location = name->location;
		}
		if (!stacks_settle(stacks, &late->caller, force))
			return false;
		late->stack = trace_writer_stack(stacks->writer, late->caller, late->location);
	}
	*stack = late->stack;
	return true;
}

void stacks_forget_space(struct stacks *stacks, const struct space *space)
{
	if (!space->jit_names)
		return;
	stacks->batch++;
	vec_for_each (name, &stacks->late_names)
		if (name->space == space)
			settle_name(stacks, name, true);
}

void stacks_free(struct stacks *stacks)
{
	vec_free(&stacks->locations);
	map_free(&stacks->by_hash);
	vec_free(&stacks->late_names);
	vec_free(&stacks->late_stacks);
	map_free(&stacks->late_name_ids);
	map_free(&stacks->late_stack_ids);
}
