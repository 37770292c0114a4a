// Bounds what no expectation names. A fixture cannot list the runtime's blocks and mappings, but
// together they are small. The functions that take an event return what is wrong, or NULL.
#pragma once

#include "harness/judge.h"
#include "harness/processes.h"

struct excess {
	uint64_t live_bytes;  // in all processes; what one leaves at its exit or exec still counts
	uint64_t most_mapped; // by one process
};

struct excess excess_new(const struct trial *trial);
const char *excess_take_block(struct excess *excess, struct address_space *space,
			      const struct event *event, bool is_expected);
// For an mmap or munmap that matched no expectation.
const char *excess_take_mapping(const struct excess *excess, struct address_space *space,
				const struct event *event);
