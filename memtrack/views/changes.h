// The output of `memtrack diff`.
#pragma once

#include "profile/gate.h"
#include "views/view.h"

// These reorder the diff's stacks.
typedef void changes_writer(const struct view *view, struct diff *diff, struct rules rules);

changes_writer changes_write; // as text or Markdown
changes_writer changes_write_json;
changes_writer changes_write_svg;

// The metric whose stacks explain a rule.
enum metric changes_blamed_metric(const struct diff *diff, const struct threshold *rule);
// For when gate_lacks_runs holds.
extern const char changes_threads_warning[];
