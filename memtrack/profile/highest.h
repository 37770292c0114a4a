// The highest of many numbered values that change. Setting one takes logarithmic time.
#pragma once

#include "util/base.h"

// A binary tree in an array, with the values as its leaves. A zeroed one has only zeros.
struct highest {
	uint64_t *nodes;
	size_t leaves;
};

// Returns the highest of all the values, after the change.
uint64_t highest_set(struct highest *highest, size_t index, uint64_t value);
void highest_free(struct highest *highest);
