// Prints the Markdown tables of docs/coverage.md and docs/scoreboard.md.
#pragma once

#include "harness/result.h"

// The page of cells by suite, allocator and linking.
void table_coverage(const struct cells *cells);
// A table with one row: how the tracker did in each suite.
void table_score(const struct cells *cells, const struct result *results);
