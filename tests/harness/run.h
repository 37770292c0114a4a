// Takes one cell from its source to its verdict.
#pragma once

#include "harness/result.h"

struct result run_cell(const struct cell *cell);
