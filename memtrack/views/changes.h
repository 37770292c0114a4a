// The output of `memtrack diff`, and the verdicts of `memtrack report --fail-on`.
#pragma once

#include "profile/gate.h"
#include "views/document.h"
#include "views/json.h"

// These reorder the diff's stacks.
typedef void changes_writer(const struct view *view, struct diff *diff, struct rules rules);

changes_writer changes_write; // as text or Markdown
changes_writer changes_write_json;
changes_writer changes_write_svg;
// A budget's verdicts, and what is to blame for those that failed, as text or Markdown.
changes_writer changes_write_budget;
// The keys "rules" and "failed".
void changes_json_rules(struct json *json, const struct view *view, struct diff *diff,
			struct rules rules);

// The metric whose stacks explain a rule.
enum metric changes_blamed_metric(const struct diff *diff, const struct threshold *rule);
// For a ruling that lacks runs.
extern const char changes_threads_warning[];
// For one that lacks names.
extern const char changes_names_warning[];

// The rest is shared by changes.c and changes_regions.c.

// HEAD's figure, with its error if it is an estimate.
const char *changes_figure(struct document *document, struct change change, enum unit unit);
// With a rule, lists the stacks to blame for it; without, those that changed most.
void changes_put_stacks(struct document *document, struct diff *diff, enum metric metric,
			const struct threshold *rule);
// The first `count` regions as they are ranked now, for a sentence.
const char *changes_region_names(struct document *document, const struct diff *diff, size_t count);
// Names the regions that only one side has.
void changes_put_lone_regions(struct document *document, const struct diff *diff);
void changes_put_failed_regions(struct document *document, struct diff *diff,
				const struct threshold *rule);
void changes_put_changed_regions(struct document *document, struct diff *diff);
