// The strings, locations and stacks that a trace has defined so far, by id. What the functions
// return stays valid as more are defined.
#pragma once

#include "trace/bytes.h"
#include "trace/event.h"

struct trace_stack {
	uint32_t caller, location;
	uint32_t depth; // in locations; 0 for the two roots
	bool truncated;
};

struct trace_names {
	VEC(char *) strings;                    // [0] is NULL
	VEC(struct trace_location *) locations; // [0] is NULL
	VEC(struct trace_stack) stacks;
	size_t string_bytes, frame_count;
	size_t late_names; // how many locations have been given a name since they were defined
};

void trace_names_init(struct trace_names *names);
void trace_names_free(struct trace_names *names);
// Adds a chunk's definitions. Returns NULL, or what is wrong with them.
const char *trace_names_define(struct trace_names *names, struct cursor *definitions);

static inline const char *trace_string(const struct trace_names *names, uint32_t id)
{
	return names->strings.items[id];
}

static inline const struct trace_location *trace_location(const struct trace_names *names,
							  uint32_t id)
{
	return names->locations.items[id];
}

static inline struct trace_stack trace_stack(const struct trace_names *names, uint32_t id)
{
	return names->stacks.items[id];
}

// Walks a stack from its innermost location outwards.
#define trace_for_each_caller(node, names, stack)                                                  \
	for (struct trace_stack node = trace_stack(names, stack); (node).depth;                    \
	     (node) = trace_stack(names, (node).caller))

// Equal for locations that say the same, and never 0.
uint64_t trace_location_hash(const struct trace_location *location);
// Generated code whose name may yet come; see late_names.h.
static inline bool trace_location_awaits_name(const struct trace_location *location)
{
	return location->kind == TRACE_FRAME_JIT && !location->frames[0].function;
}

bool trace_frame_is_other_stacks(const struct trace_frame *frame);
// The last part of a module's path.
const char *trace_module_name(const struct trace_location *location);
