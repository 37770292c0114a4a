// The words for how some stacks use their blocks, and for what would make them allocate less.
#pragma once

#include "profile/blame.h"
#include "views/document.h"

// How many allocations, of what sizes, and how long they live; or the chain that they form.
const char *habit_facts(struct document *document, const struct profile *profile,
			const struct culprit *culprit, bool with_count);
bool habit_is_chain(const struct culprit *culprit);
// One sentence, or NULL unless the evidence is clear and the user's own code can act on it.
const char *habit_advice(struct document *document, const struct culprit *culprit);
