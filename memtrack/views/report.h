// The output of `memtrack report`.
#pragma once

#include "views/document.h"
#include "views/json.h"

// As text or Markdown.
void report_write(const struct view *view, const struct profile *profile);
void report_write_json(const struct view *view, const struct profile *profile);

// Says so if the trace is incomplete or a process was unseen. `name` is how to call the trace.
void report_caveats(struct document *document, const struct profile *profile, const char *name);
// The totals of a whole profile, and whether it is complete, as keys of the open object.
void report_json_totals(struct json *json, const struct profile *profile);
