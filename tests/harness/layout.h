// Where the blocks of one address space lie. A fixture cannot list what its runtime allocates, so
// this is how an invented block is found: it is too large, or overlaps another, or lies in memory
// that the process did not have. Each function returns what is wrong, or NULL.
#pragma once

#include "harness/judge.h"

struct layout *layout_new(const struct trial *trial);
// For each alloc, realloc and free. `is_expected` says that an EXPECT names the new block.
const char *layout_take(struct layout *layout, const struct event *event, bool is_expected);
// Once all events are in: compares the blocks that were live during a run's survey with it.
const char *layout_compare(const struct layout *layout, const struct journal_run *run);
