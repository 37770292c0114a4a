// The names that `offers:` and `REQUIRES:` may use. docs/reference/adapters.md says what each
// means.
#pragma once

#include "harness/text.h"

// The first word of the list that is no feature, or NULL.
const char *features_unknown(const char *list);
// Every feature, for messages.
extern const char features_known[];
