// Says which files lack names or lines, and how to get them.
#pragma once

#include "views/document.h"

// Notes the user's files that have no lines at all, for a view that can show every frame.
void missing_names_note_all(struct document *document, const struct profile *profile);
// For the files that the document has shown such frames of since the last call.
void missing_names_write(struct document *document, const struct profile *profile);
