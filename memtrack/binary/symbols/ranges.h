// Address ranges, sorted once and then searched.
#pragma once

#include "util/vec.h"

struct range {
	uint64_t start, end;
	union {
		uint64_t value;
		const void *pointer;
	};
	uint32_t rank; // among ranges with one start, the lowest rank is found
};

typedef VEC(struct range) range_list;

void ranges_sort(range_list *ranges);
const struct range *ranges_find(const range_list *ranges, uint64_t address);
