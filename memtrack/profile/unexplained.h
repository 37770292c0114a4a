// Detects a process whose RSS grew far more than its recorded heap explains. That memory may come
// from another allocator, a language's runtime, or the program's own mappings.
#pragma once

#include "profile/profile.h"

struct unexplained {
	const struct process *process; // the one with the most; NULL if none has much
	uint64_t growth;               // of its resident memory
	uint64_t explained;            // by its peak heap and mappings
	bool is_anonymous;             // otherwise the growth may be in mapped files
};

struct unexplained unexplained_find(const struct profile *profile);
