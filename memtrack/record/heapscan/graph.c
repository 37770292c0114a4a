#include "record/heapscan/graph.h"

#include <assert.h>
#include <string.h>

enum {
	STEP_BITS = 9,
	CACHE_LINE = 64,
	LINES_OF_A_STEP = 5,  // that its blocks take in the list, if they are small
	WIDEST_GAP = 32 << 10 // within a run; so the index takes at most 512 bytes a block
};

// An empty block can be pointed to, too.
static uint64_t end_of(const struct heap_block *block)
{
	return block->address + (block->size ?: 1);
}

// A large block is a run by itself, and needs no index beyond one entry.
static bool is_large(uint64_t size)
{
	return size > WIDEST_GAP;
}

void graph_open(struct graph *graph, const block_list *blocks)
{
	*graph = (struct graph){.blocks = blocks, .fates = xcalloc(blocks->count + 1, 1)};
	for (uint32_t i = 0; i < blocks->count; i++) {
		const struct heap_block *block = &blocks->items[i];

		if (!i || is_large(block->size) || is_large(block[-1].size) ||
		    block->address - end_of(block - 1) > WIDEST_GAP)
			vec_push(&graph->runs, {block->address, 0, graph->index.count});

		struct block_run *run = &graph->runs.items[graph->runs.count - 1];
		size_t last_step =
			is_large(block->size) ? 0 : (end_of(block) - 1 - run->start) >> STEP_BITS;

		run->end = end_of(block);
		while (graph->index.count <= run->first_entry + last_step)
			vec_push(&graph->index, i);
	}
	if (blocks->count) {
		graph->lowest = blocks->items[0].address;
		graph->span = end_of(&blocks->items[blocks->count - 1]) + 1 - graph->lowest;
	}
	vec_push(&graph->runs, {UINT64_MAX, UINT64_MAX, graph->index.count});
}

void graph_close(struct graph *graph)
{
	free(graph->fates);
	vec_free(&graph->runs);
	vec_free(&graph->index);
	vec_free(&graph->targets);
	vec_free(&graph->first_targets);
	vec_free(&graph->pending);
	vec_free(&graph->spares);
	free(graph->is_in_cycle);
}

// NULL if the address is in no run.
static inline const uint32_t *index_entry(const struct graph *graph, uint64_t address)
{
	const struct block_run *runs = graph->runs.items;
	size_t low = 0, high = graph->runs.count - 1;

	if (address < runs[0].start || !high || address >= runs[high - 1].end)
		return NULL;
	while (low < high) {
		size_t middle = (low + high) / 2;

		if (runs[middle].end <= address)
			low = middle + 1;
		else
			high = middle;
	}
	if (address < runs[low].start)
		return NULL;
	return &graph->index.items[MIN(runs[low].first_entry +
					       ((address - runs[low].start) >> STEP_BITS),
				       runs[low + 1].first_entry - 1)];
}

void graph_expect_later(const struct graph *graph, uint64_t address)
{
	prefetch(index_entry(graph, address));
}

void graph_expect_soon(const struct graph *graph, uint64_t address)
{
	const uint32_t *entry = index_entry(graph, address);

	for (size_t line = 0; entry && line < LINES_OF_A_STEP; line++)
		prefetch((const char *)&graph->blocks->items[*entry] + line * CACHE_LINE);
}

uint32_t graph_find(const struct graph *graph, uint64_t address)
{
	const uint32_t *entry = index_entry(graph, address);

	if (!entry)
		return NO_BLOCK;

	uint32_t block = *entry;

	while (end_of(&graph->blocks->items[block]) <= address)
		block++;
	return graph->blocks->items[block].address <= address ? block : NO_BLOCK;
}

uint32_t graph_find_end(const struct graph *graph, uint64_t address)
{
	uint32_t block = graph_find(graph, address - 1);

	return block != NO_BLOCK && end_of(&graph->blocks->items[block]) == address ? block
										    : NO_BLOCK;
}

void graph_add_spare(struct graph *graph, uint32_t block)
{
	vec_push(&graph->spares, block);
}

void graph_add_root(struct graph *graph, uint32_t block)
{
	if (TAKE(graph->fates[block], BLOCK_REACHABLE) != BLOCK_REACHABLE)
		vec_push(&graph->pending, block);
}

void graph_add_pointer(struct graph *graph, uint32_t from, uint32_t to)
{
	assert(from + 1ULL >= graph->first_targets.count);
	while (graph->first_targets.count <= from)
		vec_push(&graph->first_targets, graph->targets.count);
	if (from != to)
		vec_push(&graph->targets, to);
}

#define for_each_target(target, graph, source)                                                     \
	for (const uint32_t *target =                                                              \
		     (graph)->targets.items + (graph)->first_targets.items[source];                \
	     (target) < (graph)->targets.items + (graph)->first_targets.items[(source) + 1];       \
	     (target)++)

// Gives the fate `to` to every block with the fate `from` that the pending ones lead to.
static void spread(struct graph *graph, enum block_fate from, enum block_fate to)
{
	while (graph->pending.count) {
		uint32_t source = graph->pending.items[--graph->pending.count];

		for_each_target (target, graph, source)
			if (graph->fates[*target] == from) {
				graph->fates[*target] = (uint8_t)to;
				vec_push(&graph->pending, *target);
			}
	}
}

// Unless the block's fate has changed from `from`, it leads a group of all such blocks that it
// reaches.
static bool lead(struct graph *graph, uint32_t block, enum block_fate from, enum block_fate own,
		 enum block_fate others)
{
	if (graph->fates[block] != from)
		return false;
	graph->fates[block] = (uint8_t)own;
	vec_push(&graph->pending, block);
	spread(graph, from, others);
	return true;
}

static void reach(struct graph *graph)
{
	uint32_t count = (uint32_t)graph->blocks->count;

	vec_reserve(&graph->targets, 1);
	graph_add_pointer(graph, count, count);
	spread(graph, BLOCK_UNDECIDED, BLOCK_REACHABLE);
}

bool graph_all_reachable(struct graph *graph)
{
	reach(graph);
	return !memchr(graph->fates, BLOCK_UNDECIDED, graph->blocks->count);
}

static void keep_spares(struct graph *graph)
{
	vec_for_each (spare, &graph->spares) {
		graph->fates[*spare] = graph->fates[*spare] ?: BLOCK_SPARE;
		for_each_target (target, graph, *spare)
			graph->fates[*target] = graph->fates[*target] ?: BLOCK_SPARE;
	}
}

// Whatever lost block leads to one that is lost directly is in a cycle with it. So this follows the
// pointers between lost blocks backwards.
static void find_cycles(struct graph *graph)
{
	uint32_t count = (uint32_t)graph->blocks->count;
	VEC(struct link { uint32_t source, next; }) links = {0};
	AUTO_FREE uint32_t *first_links = xcalloc(count, sizeof(uint32_t)); // counting from 1

	for (uint32_t source = 0; source < count; source++) {
		if (!graph_is_lost(graph, source))
			continue;
		for_each_target (target, graph, source) {
			if (!graph_is_lost(graph, *target) || links.count == UINT32_MAX)
				continue;
			vec_push(&links, {source, first_links[*target]});
			first_links[*target] = (uint32_t)links.count;
			if (graph->fates[*target] == BLOCK_LOST)
				vec_push(&graph->pending, *target);
		}
	}
	graph->is_in_cycle = graph->pending.count ? xcalloc(count, sizeof(bool)) : NULL;
	while (graph->pending.count) {
		uint32_t block = graph->pending.items[--graph->pending.count];

		if (TAKE(graph->is_in_cycle[block], true))
			continue;
		for (uint32_t link = first_links[block]; link; link = links.items[link - 1].next)
			vec_push(&graph->pending, links.items[link - 1].source);
	}
	vec_free(&links);
}

// A later leader is never reached from an earlier one. So, taken from the last to the first, each
// leader that is still left has no lost block above it, other than those of its own cycle.
void graph_decide(struct graph *graph)
{
	uint32_t count = (uint32_t)graph->blocks->count;
	VEC(uint32_t) leaders = {0};

	if (graph_all_reachable(graph))
		return;
	keep_spares(graph);
	for (uint32_t block = 0; block < count; block++)
		if (lead(graph, block, BLOCK_UNDECIDED, BLOCK_GROUPED, BLOCK_GROUPED))
			vec_push(&leaders, block);
	while (leaders.count)
		lead(graph, leaders.items[--leaders.count], BLOCK_GROUPED, BLOCK_LOST,
		     BLOCK_LOST_INDIRECTLY);
	vec_free(&leaders);
	find_cycles(graph);
}
