// The allocator calls that failed, with their stacks. They are kept apart from all other totals.
#pragma once

#include "profile/call_tree.h"

struct failure_list {
	struct failure *failures; // latest first, since the last is what ended a program
	uint32_t *nodes;          // beside them
	size_t count;
	struct call_tree tree;
};

struct failure_list failure_list_new(const struct profile *profile);
void failure_list_free(struct failure_list *list);
