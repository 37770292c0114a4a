// The graph of pointers between blocks, from which the leak check finds the unreachable ones. It
// holds no contents of memory.
#pragma once

#include "inspect/blocks.h"

#define NO_BLOCK UINT32_MAX

enum block_fate {
	BLOCK_UNDECIDED, // these two are seen only inside graph_decide()
	BLOCK_GROUPED,
	BLOCK_LOST,
	BLOCK_LOST_INDIRECTLY, // another lost block points to it
	BLOCK_REACHABLE,
};

struct graph {
	const block_list *blocks;
	uint8_t *fates;
	// Blocks that lie close together form a run, which has an index by address.
	VEC(struct block_run {
		uint64_t start, end;
		size_t first_entry;
	})
	runs;
	VEC(uint32_t) index; // for each step of each run: the first block that ends after its start
	VEC(uint32_t) targets;
	VEC(size_t) first_targets; // for each block up to the last that points anywhere
	VEC(uint32_t) pending;
};

// The blocks must be in order, without overlap, and fewer than NO_BLOCK.
void graph_open(struct graph *graph, const block_list *blocks);
void graph_close(struct graph *graph);

// The block that starts at or holds `address`, or NO_BLOCK.
uint32_t graph_find(const struct graph *graph, uint64_t address);
void graph_add_root(struct graph *graph, uint32_t block);
// Calls must come in the order of `from`.
void graph_add_pointer(struct graph *graph, uint32_t from, uint32_t to);
// Fills in `fates`. Of a cycle that no other lost block points to, one block is lost directly.
void graph_decide(struct graph *graph);
