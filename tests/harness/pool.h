// Runs cells side by side, each in a process of its own, so that a crash costs only that cell.
#pragma once

#include "harness/result.h"

typedef struct result cell_action(const struct cell *cell);

// Prints each result as it comes, and returns them in the order of the cells.
struct result *pool_run(const struct cells *cells, cell_action *action);
