#include "trace/merged_names.h"

void merged_names_start_file(struct merged_names *merged)
{
	merged->file_strings.count = merged->file_locations.count = merged->file_stacks.count = 0;
}

static uint32_t *slot_in(id_list *ids, uint32_t id)
{
	while (ids->count <= id)
		vec_push(ids, 0);
	return &ids->items[id];
}

static uint32_t merge_string(struct merged_names *merged, const char *text)
{
	uint32_t id = string_table_id(&merged->strings, text);

	if (id == merged->names->strings.count)
		vec_push(&merged->names->strings, xstrdup(text));
	return id;
}

static const char *merged_text(struct merged_names *merged, const char *text)
{
	return trace_string(merged->names, merge_string(merged, text));
}

static uint32_t merge_location(struct merged_names *merged, const struct trace_location *location)
{
	struct map_slot *slot = map_slot(&merged->locations, trace_location_hash(location));

	if (slot->value)
		return (uint32_t)slot->value;

	struct trace_location *copy =
		xmalloc(sizeof(*copy) + location->frame_count * sizeof(struct trace_frame));
	struct trace_frame *frames = (struct trace_frame *)(copy + 1);

	*copy = *location;
	copy->module = merged_text(merged, location->module);
	copy->build_id = merged_text(merged, location->build_id);
	copy->frames = frames;
	for (uint32_t i = 0; i < location->frame_count; i++) {
		frames[i] = location->frames[i];
		frames[i].function = merged_text(merged, frames[i].function);
		frames[i].file = merged_text(merged, frames[i].file);
		frames[i].signature = merged_text(merged, frames[i].signature);
	}
	slot->value = merged->names->locations.count;
	vec_push(&merged->names->locations, copy);
	return (uint32_t)slot->value;
}

static uint32_t merge_stack(struct merged_names *merged, const struct trace_names *file,
			    uint32_t id)
{
	for (; id > TRACE_STACK_CUT && !*slot_in(&merged->file_stacks, id);
	     id = trace_stack(file, id).caller)
		vec_push(&merged->path, id);

	uint32_t stack = id > TRACE_STACK_CUT ? merged->file_stacks.items[id] : id;

	while (merged->path.count) {
		id = merged->path.items[--merged->path.count];

		struct trace_stack node = trace_stack(file, id);
		uint32_t *location = slot_in(&merged->file_locations, node.location);

		*location =
			*location ?: merge_location(merged, trace_location(file, node.location));

		struct map_slot *slot =
			map_slot(&merged->stacks, (uint64_t)stack << 32 | *location);

		if (!slot->value) {
			slot->value = merged->names->stacks.count;
			vec_push(&merged->names->stacks,
				 {stack, *location, node.depth, node.truncated});
		}
		stack = merged->file_stacks.items[id] = (uint32_t)slot->value;
	}
	return stack;
}

void merged_names_translate(struct merged_names *merged, const struct trace_names *file,
			    struct trace_event *event)
{
	uint32_t *fn = slot_in(&merged->file_strings, event->fn);

	event->fn = *fn = *fn ?: merge_string(merged, trace_string(file, event->fn));
	event->stack = merge_stack(merged, file, event->stack);
}

void merged_names_free(struct merged_names *merged)
{
	string_table_free(&merged->strings);
	map_free(&merged->locations);
	map_free(&merged->stacks);
	vec_free(&merged->file_strings);
	vec_free(&merged->file_locations);
	vec_free(&merged->file_stacks);
	vec_free(&merged->path);
}
