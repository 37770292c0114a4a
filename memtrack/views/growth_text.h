// The words in which all views describe what is still growing.
#pragma once

#include "profile/growing.h"

// One sentence for each reason that the list may not be all there is; empty if there is none. The
// caller frees these.
char *growth_conclusion(const struct profile *profile, const struct growth *growth);
// What an entry is made of and up to when it was judged, or nothing.
char *growth_remark(const struct profile *profile, const struct growing_stack *stack);
// The command of the process that it grows in, for a recording of several; otherwise NULL.
char *growth_command(const struct profile *profile, const struct growing_stack *stack);
// "process 7" or "process 7 and 2 others".
char *growth_processes(const struct profile *profile, const struct growing_stack *stack);
// For JSON.
const char *growth_verdict_key(enum growth_verdict verdict);
