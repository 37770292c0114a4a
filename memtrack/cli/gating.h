// What `diff --fail-on`, `report --fail-on` and a test's limit share: from the rules' text to the
// exit status.
#pragma once

#include "cli/query.h"
#include "profile/gate.h"

#define GATING_BUDGET_HELP                                                                         \
	"  --fail-on RULE       exit 1 if a figure meets RULE, as in 'peak>100MiB'; may be "       \
	"repeated.\n"                                                                              \
	"                       'region:peak>1MiB' tests each region, and 'stack:' each stack\n"

// A zeroed one, with `texts` filled in, is ready for gating_parse.
struct gating {
	word_list texts;
	bool is_budget;      // the rules test one trace's own figures
	bool spares_threads; // see struct diff
	VEC(struct threshold) thresholds;
	struct rules rules;
	struct diff diff;
	VEC(struct replay *) replays; // of the failed regions
};

// Those that return a bool log the cause when they fail.
bool gating_parse(struct gating *gating);
// Whether stacks are to be folded, unless a flag says otherwise.
bool gating_folds(const struct gating *gating, bool is_for_people);
// These fill `diff`, and return whether each rule can be judged.
bool gating_compare(struct gating *gating, const struct runs runs[SIDES]);
bool gating_measure(struct gating *gating, const struct profile *profile);
// Reads the traces again for the stacks of the regions that fail a rule by most.
void gating_explain_regions(struct gating *gating, struct query *query);
// Writes the verdicts of any rules, and returns whether the report should follow. After a failure
// it would bury them, so it does only with --full.
bool gating_write_budget(struct gating *gating, struct query *query);
// `logs` is for output that does not show the verdicts on the terminal.
int gating_status(const struct gating *gating, bool logs);

void gating_free(struct gating *gating);
#define AUTO_GATING CLEANUP(gating_free)
