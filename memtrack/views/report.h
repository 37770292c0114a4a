// The output of `memtrack report`.
#pragma once

#include "profile/diff.h"
#include "views/document.h"
#include "views/json.h"

// As text or Markdown.
void report_write(const struct view *view, const struct profile *profile);
// The sentences that open it, one a line, for the caller to free. The profile must keep its lives.
char *report_opening_as_text(const struct profile *profile);
// `budget` is read only if there are rules.
void report_write_json(const struct view *view, const struct profile *profile, struct diff *budget,
		       struct rules rules);

// The totals of a whole profile, and whether it is complete, as keys of the open object.
void report_json_totals(struct json *json, const struct profile *profile);

// The tables of the text report, each of which may be empty.
void report_functions(struct document *document, const struct profile *profile);
void report_residency(struct document *document, const struct profile *profile);
void report_regions(struct document *document, const struct profile *profile);
void report_processes(struct document *document, const struct profile *profile);
void report_threads(struct document *document, const struct profile *profile);
void report_sizes(struct document *document, const struct profile *profile);
void report_suppressions(struct document *document, const struct profile *profile);
