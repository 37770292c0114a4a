// Gives names and lines to the addresses that were recorded without them, from debug files that are
// found when the trace is read. The result is a second trace_names with the same ids.
#pragma once

#include "binary/symbols/debug_file.h"
#include "trace/names.h"

struct renaming;

struct renaming *renaming_new(const struct debug_search *search,
			      const struct trace_names *recorded);
// Catches up with new definitions. It always returns the same names, which last until it is freed.
const struct trace_names *renaming_update(struct renaming *renaming);
void renaming_free(struct renaming *renaming);
