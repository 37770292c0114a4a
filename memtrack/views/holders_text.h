// Who holds the heap, in words: for the text report, the diff and the page.
#pragma once

#include "profile/diff.h"
#include "profile/holder_stacks.h"
#include "views/outline.h"

// Such as "50,199 × Message (make, factory.cc:19)". The caller frees it.
char *holder_text(const struct holder *holder, bool with_place);
// Such as "at 1.20 s". The caller frees it.
char *holders_moment(const struct profile *profile);
// The roots that also point to blocks at or below a step, most bytes first. The caller frees them.
stack_holders holders_sharing(const struct holders *holders, uint32_t step);

// Adds the sentences and the table. Without a scan it adds nothing.
void holders_outline(struct document *document, const struct profile *profile,
		     struct outline *outline);
table_writer report_holders;
// Such as "held by audit (98%) and cache" for a node of the graph, or "".
const char *holders_held_by(struct document *document, const struct profile *profile,
			    const struct call_graph *graph, struct stack_choice choice);

// The holders that changed most, or that are to blame for a rule.
void changes_put_holders(struct document *document, struct diff *diff,
			 const struct threshold *rule);
