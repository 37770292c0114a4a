// The process tree and its live blocks, as a tracker's events describe them.
#pragma once

#include "harness/event.h"
#include "util/map.h"

// Where a live block came from. All zero for one that no expectation names.
union origin {
	struct {
		uint64_t name : 8;
		uint64_t inherited : 1;
		uint64_t run : 23;    // the index of the run that made it
		uint64_t serial : 32; // among that run's blocks of this name
	};
	uint64_t bits;
};

struct address_space {
	struct map blocks, mappings; // from address to origin
	struct layout *layout;       // NULL until a block is made
	struct map unexpected_sizes; // by address, for the live blocks that no expectation names
	uint64_t unexpected_mapped;  // in bytes
};

struct process {
	struct address_space *space;
	uint64_t parent_pid; // 0 without a fork event
	bool shares_memory;  // by that event
	bool has_executed;
	const char *program;
	const char *command; // of its last exec or its parent's, or NULL
	int exit_status;     // -1 without an exit event
};

struct processes {
	struct map by_pid;
};

struct process *processes_get(struct processes *processes, uint64_t pid);
// Applies a fork, exec or exit.
void processes_apply(struct processes *processes, const struct event *event);
