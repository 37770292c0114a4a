// The graph of pointers between blocks, from which the leak check finds the unreachable ones. It
// holds no contents of memory.
#pragma once

#include "record/heapscan/blocks.h"

#define NO_BLOCK UINT32_MAX

enum block_fate {
	BLOCK_UNDECIDED, // these two are seen only inside graph_decide()
	BLOCK_GROUPED,
	BLOCK_LOST,
	BLOCK_LOST_INDIRECTLY, // another lost block points to it
	BLOCK_REACHABLE,
	BLOCK_SPARE, // the C library keeps it for later, and nothing in it is used
};

struct graph {
	const block_list *blocks;
	uint8_t *fates;
	bool *is_in_cycle;     // of lost blocks that no other lost block points to; may be NULL
	uint64_t lowest, span; // of the blocks' addresses, their ends included
	// Blocks that lie close together form a run, which has an index by address.
	VEC(struct block_run {
		uint64_t start, end;
		size_t first_entry;
	})
	runs;
	VEC(uint32_t) index; // for each step of each run: the first block that ends after its start
	VEC(uint32_t) targets;
	VEC(size_t) first_targets; // for each block up to the last that points anywhere
	VEC(uint32_t) pending, spares;
};

// The blocks must be in order, without overlap, and fewer than NO_BLOCK.
void graph_open(struct graph *graph, const block_list *blocks);
void graph_close(struct graph *graph);

static inline bool graph_may_hold(const struct graph *graph, uint64_t address)
{
	return address - graph->lowest < graph->span;
}

// The block that starts at or holds `address`, or NO_BLOCK.
uint32_t graph_find(const struct graph *graph, uint64_t address);
// Hints for the cache, in this order, before that call.
void graph_expect_later(const struct graph *graph, uint64_t address);
void graph_expect_soon(const struct graph *graph, uint64_t address);
// The block that ends just before `address`, or NO_BLOCK.
uint32_t graph_find_end(const struct graph *graph, uint64_t address);
void graph_add_root(struct graph *graph, uint32_t block);
// Neither the block nor those that it points to are lost, but they keep no others.
void graph_add_spare(struct graph *graph, uint32_t block);
// Calls must come in the order of `from`.
void graph_add_pointer(struct graph *graph, uint32_t from, uint32_t to);
// No pointer may be added after either of these, but roots may be after the first.
bool graph_all_reachable(struct graph *graph);
// Fills in `fates`. Of a cycle that no other lost block points to, one block is lost directly.
void graph_decide(struct graph *graph);

static inline bool graph_is_lost(const struct graph *graph, uint32_t block)
{
	return graph->fates[block] == BLOCK_LOST || graph->fates[block] == BLOCK_LOST_INDIRECTLY;
}
