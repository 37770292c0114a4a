// Prints the Markdown tables of --table: what the suite covers, and the scoreboard.
#pragma once

#include "harness/result.h"

// The page of tests by suite, allocator and linking.
void table_coverage(const struct tests *tests);
// A table with one row: how the tracker did in each suite.
void table_score(const struct tests *tests, const struct result *results);
