#include "record/watch/definitions.h"

enum {
	STACKS_PER_LOCATION = 16, // that take as much memory, with what the sources keep for it
	MOST_STACK_BYTES = 12,    // of one definition in a file
	MOST_FRAME_BYTES = 48,    // likewise, without its strings
};

void definitions_init(struct definitions *definitions)
{
	*definitions = (struct definitions){0};
	vec_push(&definitions->locations, {0});
	vec_push(&definitions->stacks, {0}); // TRACE_STACK_ROOT
	vec_push(&definitions->stacks, {0}); // TRACE_STACK_CUT
}

void definitions_free(struct definitions *definitions)
{
	vec_for_each (defined, &definitions->locations)
		free(defined->location);
	string_table_free(&definitions->strings);
	vec_free(&definitions->locations);
	vec_free(&definitions->stacks);
	vec_free(&definitions->spare_locations);
	vec_free(&definitions->spare_stacks);
	vec_free(&definitions->path);
	map_free(&definitions->location_by_hash);
	map_free(&definitions->stack_by_step);
}

static size_t text_size(const char *text)
{
	return text ? strlen(text) + 1 : 0;
}

static size_t texts_size(const struct trace_location *location)
{
	size_t size = text_size(location->module) + text_size(location->build_id);

	for (uint32_t i = 0; i < location->frame_count; i++) {
		const struct trace_frame *frame = &location->frames[i];

		size += text_size(frame->function) + text_size(frame->file) +
			text_size(frame->signature);
	}
	return size;
}

static void move_text(const char **text, char **room)
{
	char *start = *room;

	if (*text)
		*room = stpcpy(start, TAKE(*text, start)) + 1;
}

// In one block, with its frames and texts.
static struct trace_location *copy_location(const struct trace_location *location)
{
	size_t frames_size = location->frame_count * sizeof(struct trace_frame);
	struct trace_location *copy = xmalloc(sizeof(*copy) + frames_size + texts_size(location));
	struct trace_frame *frames = memcpy(copy + 1, location->frames, frames_size);
	char *room = (char *)frames + frames_size;

	*copy = *location;
	copy->frames = frames;
	move_text(&copy->module, &room);
	move_text(&copy->build_id, &room);
	for (uint32_t i = 0; i < copy->frame_count; i++) {
		move_text(&frames[i].function, &room);
		move_text(&frames[i].file, &room);
		move_text(&frames[i].signature, &room);
	}
	return copy;
}

static uint32_t add_location(struct definitions *definitions, const struct trace_location *location)
{
	if (!definitions->spare_locations.count) {
		vec_push(&definitions->spare_locations, (uint32_t)definitions->locations.count);
		vec_push(&definitions->locations, {0});
	}

	uint32_t id = definitions->spare_locations.items[--definitions->spare_locations.count];

	definitions->locations.items[id] = (struct defined_location){copy_location(location)};
	definitions->made += STACKS_PER_LOCATION;
	return id;
}

uint32_t definitions_location(struct definitions *definitions,
			      const struct trace_location *location, bool is_held)
{
	uint32_t id;

	// These all look alike, and may yet get different names.
	if (is_held && trace_location_awaits_name(location)) {
		id = add_location(definitions, location);
	} else {
		struct map_slot *slot =
			map_slot(&definitions->location_by_hash, trace_location_hash(location));

		id = (uint32_t)(slot->value = slot->value ?: add_location(definitions, location));
	}
	definitions->locations.items[id].is_held |= is_held;
	return id;
}

void definitions_release(struct definitions *definitions, uint32_t location, const char *name)
{
	struct defined_location *defined = &definitions->locations.items[location];
	struct trace_location named = *defined->location;
	struct trace_frame frame = {.function = name};

	defined->is_held = false;
	if (!name)
		return;
	named.frames = &frame;
	named.frame_count = 1;
	free(TAKE(defined->location, copy_location(&named)));
	if (!defined->in_file)
		return;
	trace_writer_late_name(definitions->file, defined->in_file, name);
	definitions->given_bytes += MOST_FRAME_BYTES + strlen(name);
}

static uint64_t step_key(uint32_t caller, uint32_t location)
{
	return (uint64_t)caller << 32 | location;
}

uint32_t definitions_stack(struct definitions *definitions, uint32_t caller, uint32_t location)
{
	struct map_slot *slot = map_slot(&definitions->stack_by_step, step_key(caller, location));

	if (slot->value)
		return (uint32_t)slot->value;
	if (!definitions->spare_stacks.count) {
		vec_push(&definitions->spare_stacks, (uint32_t)definitions->stacks.count);
		vec_push(&definitions->stacks, {0});
	}
	slot->value = definitions->spare_stacks.items[--definitions->spare_stacks.count];
	definitions->stacks.items[slot->value] = (struct defined_stack){caller, location};
	definitions->made++;
	return (uint32_t)slot->value;
}

uint32_t definitions_import(struct definitions *definitions, const struct trace_names *names,
			    uint32_t stack, struct map *known)
{
	for (; stack > TRACE_STACK_CUT && !map_find(known, stack);
	     stack = trace_stack(names, stack).caller)
		vec_push(&definitions->path, stack);

	uint32_t ours = stack > TRACE_STACK_CUT ? (uint32_t)map_find(known, stack)->value : stack;

	while (definitions->path.count) {
		stack = definitions->path.items[--definitions->path.count];

		const struct trace_location *location =
			trace_location(names, trace_stack(names, stack).location);

		ours = definitions_stack(definitions, ours,
					 definitions_location(definitions, location, false));
		map_slot(known, stack)->value = ours;
	}
	return ours;
}

void definitions_start_file(struct definitions *definitions, struct trace_writer *file)
{
	definitions->file = file;
	definitions->given = definitions->given_bytes = 0;
	vec_for_each (location, &definitions->locations)
		location->in_file = 0;
	vec_for_each (stack, &definitions->stacks)
		stack->in_file = 0;
}

static uint32_t location_in_file(struct definitions *definitions, uint32_t id)
{
	struct defined_location *defined = &definitions->locations.items[id];

	if (!defined->in_file) {
		defined->in_file = trace_writer_location(definitions->file, defined->location);
		definitions->given++;
		definitions->given_bytes +=
			texts_size(defined->location) +
			defined->location->frame_count * (size_t)MOST_FRAME_BYTES;
	}
	return defined->in_file;
}

static uint32_t stack_in_file(struct definitions *definitions, uint32_t id)
{
	struct defined_stack *stacks = definitions->stacks.items;

	for (; id > TRACE_STACK_CUT && !stacks[id].in_file; id = stacks[id].caller)
		vec_push(&definitions->path, id);

	uint32_t in_file = id > TRACE_STACK_CUT ? stacks[id].in_file : id;

	definitions->given += definitions->path.count;
	definitions->given_bytes += definitions->path.count * MOST_STACK_BYTES;
	while (definitions->path.count) {
		struct defined_stack *stack =
			&stacks[definitions->path.items[--definitions->path.count]];

		in_file = stack->in_file = trace_writer_stack(
			definitions->file, in_file, location_in_file(definitions, stack->location));
	}
	return in_file;
}

void definitions_write(struct definitions *definitions, struct trace_event event)
{
	event.fn = trace_writer_string(definitions->file,
				       string_table_text(&definitions->strings, event.fn));
	event.stack = stack_in_file(definitions, event.stack);
	trace_writer_event(definitions->file, &event);
}

void definitions_mark(struct definitions *definitions, uint32_t stack)
{
	for (struct defined_stack *node = &definitions->stacks.items[stack];
	     node->location && !TAKE(node->is_marked, true);
	     node = &definitions->stacks.items[node->caller])
		definitions->locations.items[node->location].is_marked = true;
}

static void sweep_location(struct definitions *definitions, uint32_t id)
{
	struct defined_location *defined = &definitions->locations.items[id];

	if (TAKE(defined->is_marked, false) || defined->is_held || !defined->location)
		return;

	struct map_slot *slot =
		map_find(&definitions->location_by_hash, trace_location_hash(defined->location));

	if (slot && slot->value == id)
		map_remove_slot(&definitions->location_by_hash, slot);
	free(TAKE(*defined, (struct defined_location){0}).location);
	vec_push(&definitions->spare_locations, id);
}

void definitions_sweep(struct definitions *definitions)
{
	for (uint32_t id = TRACE_STACK_CUT + 1; id < definitions->stacks.count; id++) {
		struct defined_stack *stack = &definitions->stacks.items[id];

		if (TAKE(stack->is_marked, false) || !stack->location)
			continue;
		map_remove(&definitions->stack_by_step, step_key(stack->caller, stack->location));
		*stack = (struct defined_stack){0};
		vec_push(&definitions->spare_stacks, id);
	}
	for (uint32_t id = 1; id < definitions->locations.count; id++)
		sweep_location(definitions, id);
	definitions->made = 0;
}
