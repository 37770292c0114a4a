// Says which files lack names or lines, and how to get them.
#pragma once

#include "views/document.h"

// For the files that the document has shown such frames of since the last call.
void missing_names_write(struct document *document, const struct profile *profile);
