// Each file of a rotated recording numbers its strings, locations and stacks anew. This gives those
// that events use one set of numbers, in which equal ones are the same.
#pragma once

#include "trace/names.h"
#include "trace/string_table.h"

typedef VEC(uint32_t) id_list;

// Zeroed, apart from `names`, it is empty.
struct merged_names {
	struct trace_names *names;
	struct string_table strings;
	struct map locations, stacks;                      // by hash, and by caller and location
	id_list file_strings, file_locations, file_stacks; // the present file's ids to ours, or 0
	id_list path;
};

void merged_names_start_file(struct merged_names *merged);
// Replaces the ids in an event of the present file, whose names are `file`.
void merged_names_translate(struct merged_names *merged, const struct trace_names *file,
			    struct trace_event *event);
void merged_names_free(struct merged_names *merged);
