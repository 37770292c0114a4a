#include "trace/names.h"

#include <xxhash.h>

static const char malformed[] = "a definition is malformed";
static const char too_many[] = "it defines more names or stacks than the limit";

void trace_names_init(struct trace_names *names)
{
	*names = (struct trace_names){0};
	vec_push(&names->strings, NULL);
	vec_push(&names->locations, NULL);
	vec_push(&names->stacks, (struct trace_stack){.truncated = false});
	vec_push(&names->stacks, (struct trace_stack){.truncated = true});
}

void trace_names_free(struct trace_names *names)
{
	vec_for_each (text, &names->strings)
		free(*text);
	vec_for_each (location, &names->locations)
		free(*location);
	vec_free(&names->strings);
	vec_free(&names->locations);
	vec_free(&names->stacks);
}

static const char *define_string(struct trace_names *names, struct cursor *in)
{
	size_t size;
	const char *text = cursor_counted(in, &size);

	if (size > TRACE_MAX_NAME_BYTES)
		return "a name is longer than the limit of 64 KiB";
	names->string_bytes += size;
	if (names->strings.count > TRACE_MAX_DEFINITIONS ||
	    names->string_bytes > TRACE_MAX_NAME_TOTAL_BYTES)
		return too_many;
	vec_push(&names->strings, xasprintf("%.*s", (int)size, text));
	return NULL;
}

static const char *take_string(const struct trace_names *names, struct cursor *in)
{
	uint64_t id = cursor_varint(in);

	if (id < names->strings.count)
		return names->strings.items[id];
	in->overrun = true;
	return NULL;
}

static const char *define_location(struct trace_names *names, struct cursor *in, bool detailed)
{
	const char *module = take_string(names, in);
	uint64_t offset = cursor_varint(in), count = cursor_varint(in);
	uint64_t kind = detailed ? cursor_varint(in) : TRACE_FRAME_NATIVE;
	const char *build_id = detailed ? take_string(names, in) : NULL;

	if (kind >= TRACE_FRAME_KINDS)
		return malformed;
	if (!kind && module && !strcmp(module, "[jit]")) // all that format 1 says of such code
		kind = TRACE_FRAME_JIT;
	if (count > TRACE_MAX_INLINED_FRAMES)
		return "an address has more than the limit of 1,024 inlined frames";
	names->frame_count += MAX(count, 1);
	if (names->frame_count > TRACE_MAX_DEFINITIONS)
		return too_many;

	// A location without frames gets one with nothing known.
	struct trace_location *location =
		xcalloc(1, sizeof(*location) + MAX(count, 1) * sizeof(struct trace_frame));
	struct trace_frame *frames = (struct trace_frame *)(location + 1);

	for (uint64_t i = 0; i < count; i++) {
		frames[i].function = take_string(names, in);
		frames[i].file = take_string(names, in);

		uint64_t line = cursor_varint(in);

		frames[i].line = (uint32_t)(line >> 1);
		frames[i].inlined = line & 1;
		frames[i].signature = detailed ? take_string(names, in) : NULL;
	}
	*location = (struct trace_location){module ? module : "[unknown]", offset, frames,
					    (uint32_t)MAX(count, 1),       kind,   build_id};
	vec_push(&names->locations, location);
	return NULL;
}

static const char *define_stack(struct trace_names *names, struct cursor *in)
{
	uint64_t distance = cursor_varint(in), location = cursor_varint(in);

	if (!distance || distance > names->stacks.count || !location ||
	    location >= names->locations.count)
		return malformed;
	if (names->stacks.count >= TRACE_MAX_DEFINITIONS)
		return too_many;

	uint32_t caller_id = (uint32_t)(names->stacks.count - distance);
	struct trace_stack caller = trace_stack(names, caller_id);

	if (caller.depth == TRACE_MAX_STACK_DEPTH)
		return "a stack is deeper than the limit of 65,536 frames";
	vec_push(&names->stacks, (struct trace_stack){caller_id, (uint32_t)location,
						      caller.depth + 1, caller.truncated});
	return NULL;
}

const char *trace_names_define(struct trace_names *names, struct cursor *definitions)
{
	const char *problem = NULL;

	while (!problem && !cursor_at_end(definitions)) {
		uint64_t kind = cursor_varint(definitions);

		if (kind == DEFINE_STRING)
			problem = define_string(names, definitions);
		else if (kind == DEFINE_LOCATION || kind == DEFINE_DETAILED_LOCATION)
			problem = define_location(names, definitions, kind != DEFINE_LOCATION);
		else if (kind == DEFINE_STACK)
			problem = define_stack(names, definitions);
		if (kind > DEFINE_DETAILED_LOCATION || definitions->overrun)
			problem = malformed;
	}
	return problem;
}

static uint64_t hash_text(const char *text, uint64_t seed)
{
	return text ? XXH64(text, strlen(text), seed) : seed + 1;
}

uint64_t trace_location_hash(const struct trace_location *location)
{
	uint64_t hash =
		hash_text(location->module, location->offset * TRACE_FRAME_KINDS + location->kind);

	hash = hash_text(location->build_id, hash);
	for (uint32_t i = 0; i < location->frame_count; i++) {
		const struct trace_frame *frame = &location->frames[i];

		hash = hash_text(frame->function, hash + frame->line);
		hash = hash_text(frame->file, hash);
	}
	return hash ?: 1;
}

bool trace_frame_is_other_stacks(const struct trace_frame *frame)
{
	return frame->function && !strcmp(frame->function, TRACE_OTHER_STACKS);
}

const char *trace_module_name(const struct trace_location *location)
{
	const char *slash = strrchr(location->module, '/');

	return slash ? slash + 1 : location->module;
}
