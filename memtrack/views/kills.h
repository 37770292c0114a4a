// What reports say of processes that were killed for memory.
#pragma once

#include "views/evidence.h"
#include "views/json.h"

// Adds the sentences, the heap at the last kill, and a table of all kills.
void kills_outline(struct evidence *evidence, struct outline *outline, size_t most_entries);
// The same stacks and table, for a report that shows every table.
void kills_write(struct evidence *evidence, size_t most_entries);
// The key "memory_kills".
void kills_write_json(struct json *json, const struct view *view, const struct profile *profile,
		      const struct call_graph *graph);
// One sentence on a kill, without its stacks.
const char *kill_sentence(struct document *document, const struct profile *profile,
			  const struct memory_kill *kill);
