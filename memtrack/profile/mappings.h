// The mapped ranges of one address space, in order and without overlap.
#pragma once

#include "util/base.h"

struct mapping {
	uint64_t start, end;
	uint32_t site, process;
};

struct mappings {
	void *tree; // tsearch's
};

// The range must be free.
void mappings_add(struct mappings *mappings, struct mapping mapping);
// Removes one mapping's part of [start, end) and returns it in `cut`. False when none is left.
bool mappings_cut(struct mappings *mappings, uint64_t start, uint64_t end, struct mapping *cut);
