// The warnings that go with a profile's figures, such as that it is incomplete or sampled. All
// views take their wording from here.
#pragma once

#include "views/document.h"

// One paragraph each. `name` is how to call the trace, at the start of a sentence.
void caveats_write(struct document *document, const struct profile *profile, const char *name);
// Its two halves: what the trace lacks and which processes were killed, and how to read its
// figures.
void caveats_write_gaps(struct document *document, const struct profile *profile, const char *name);
void caveats_write_notes(struct document *document, const struct profile *profile,
			 const char *name);
// Only what is missing from the trace, as lines of plain text that the caller frees.
char *caveats_of_gaps(const struct profile *profile, const char *name);
// All of them, and which files lack names, in the same form.
char *caveats_as_text(const struct profile *profile, const char *name);
