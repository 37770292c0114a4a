// Who holds the heap, for programs: the JSON of reports and diffs, and the data of the page.
#pragma once

#include "profile/diff.h"
#include "profile/holder_stacks.h"
#include "views/json.h"
#include "views/view.h"

// These write nothing for a trace without holders.

// The keys "holders" and "holder_scan".
void json_holders(struct json *json, const struct view *view, const struct profile *profile);
// The key "held_by".
void json_held_by(struct json *json, const struct profile *profile, const struct call_graph *graph,
		  struct stack_choice choice);
// The holders that changed most, or with a rule those that are to blame for it.
void json_changed_holders(struct json *json, const char *key, struct diff *diff,
			  const struct threshold *rule, size_t limit);

// The page's lists; see assets/report_holders.js.
void html_put_holders(FILE *out, const struct profile *profile, const struct call_graph *graph);
