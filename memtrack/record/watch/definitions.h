// The strings, locations and stacks of a rotated recording. Their ids outlast any one file, and
// each file is told only of those that its events use. Those that nothing uses can be swept away,
// and their ids are then given out again.
#pragma once

#include "trace/names.h"
#include "trace/string_table.h"
#include "trace/writer.h"

struct defined_location {
	struct trace_location *location; // NULL for a spare id
	uint32_t in_file;                // its id there, or 0
	bool is_held;                    // a source may use the id at any time
	bool is_marked;
};

struct defined_stack {
	uint32_t caller, location; // the latter is 0 for a spare id
	uint32_t in_file;
	bool is_marked;
};

struct definitions {
	struct string_table strings;
	VEC(struct defined_location) locations;
	VEC(struct defined_stack) stacks;
	VEC(uint32_t) spare_locations, spare_stacks, path;
	struct map location_by_hash, stack_by_step;
	size_t made; // since the last sweep, in stacks or their worth

	struct trace_writer *file;
	size_t given;       // how many the file has been told of
	size_t given_bytes; // at most this much of the file; the caller may reset it
};

void definitions_init(struct definitions *definitions);
void definitions_free(struct definitions *definitions);

// With `is_held`, the id stays valid until definitions_release().
uint32_t definitions_location(struct definitions *definitions,
			      const struct trace_location *location, bool is_held);
// For generated code that had no name. `name` is NULL if it is never going to get one.
void definitions_release(struct definitions *definitions, uint32_t location, const char *name);
uint32_t definitions_stack(struct definitions *definitions, uint32_t caller, uint32_t location);
// A stack of a trace that is being read. `known` remembers the answers, by the trace's ids.
uint32_t definitions_import(struct definitions *definitions, const struct trace_names *names,
			    uint32_t stack, struct map *known);

// `file` may be NULL while there is none.
void definitions_start_file(struct definitions *definitions, struct trace_writer *file);
// Writes an event that has these ids, and before it the definitions that the file lacks.
void definitions_write(struct definitions *definitions, struct trace_event event);

// Keeps a stack through the next sweep.
void definitions_mark(struct definitions *definitions, uint32_t stack);
void definitions_sweep(struct definitions *definitions);

static inline bool definitions_has_location(const struct definitions *definitions, uint32_t id)
{
	return definitions->locations.items[id].location;
}
