// The words for where something is allocated, short enough for a sentence.
#pragma once

#include "views/evidence.h"

// "at app.c:9 (load)" for the user's line in a stack. It adds the caller where the line alone would
// mislead.
const char *place_of_line(struct document *document, struct outline *outline,
			  const struct call_tree *tree, struct blamed_line line,
			  bool is_only_caller);
// ", in process 7 (app)", or nothing for NO_PROCESS.
const char *place_of_process(struct document *document, const struct profile *profile,
			     struct whereabouts where);
