// Finds what is still growing: the stacks, or the callers of many small stacks, whose live bytes
// keep rising for as long as their process works.
#pragma once

#include "profile/call_tree.h"

// In the order in which reports show them.
enum growth_kind {
	GROWTH_REAL,
	GROWTH_UNDECIDED, // the trace does not show yet which of the others it is
	GROWTH_TURNOVER,  // it seems only to replace older blocks, as a full cache does
	GROWTH_KINDS
};

struct growing_stack {
	uint32_t node;
	uint32_t stacks; // 1, or the number of stacks below `node` that rise only as a whole
	enum growth_kind kind, kind_by_balance; // the latter is one of its grounds; see balance.h
	uint32_t line;                          // the node's label
	double bytes_per_second;
	double blocks_per_second, block_size; // the rate is the second half's, as a fall's is
	uint64_t live;                        // at `until_ns`
	uint64_t until_ns;                    // the end of what was judged
	bool ended_early;                     // the process then stalled or began to shut down
	bool frees_blocks;                    // it often frees blocks that it has held for a while
	bool slows_down;                      // as a cache that evicts at random does
	bool shows_in_rss;                    // which turnover would not

	const struct life *life; // the last in which it grows
	uint32_t lives;          // in which it does. The rate and `live` add up those that overlap
};

typedef VEC(struct growing_stack) growing_stacks;

enum growth_verdict {
	GROWTH_FOUND,
	GROWTH_NONE,
	GROWTH_TOO_SHORT,
	GROWTH_TOO_FEW_SAMPLES,
	GROWTH_TOO_FEW_RISES, // the heap did grow, but at too few moments to show a trend
	GROWTH_TOO_ROUGH,     // a summary's long steps may hide a trend
	GROWTH_NO_ALLOCATIONS,
	GROWTH_OUTSIDE_HEAP, // no stack grows, but resident memory does
};

struct growth {
	growing_stacks stacks; // fastest first, without suppressed stacks
	enum growth_verdict verdict;
	// The life whose resident memory rose furthest beyond its heap in its second half, if any.
	struct unrecorded_growth {
		const struct life *life;
		uint64_t resident_gain, heap_gain;
	} unrecorded;
	// If nothing was found:
	uint64_t idle_ns; // from when the life that allocated most was idle, or 0
	uint64_t gained;  // the bytes behind GROWTH_TOO_FEW_RISES
};

// The profile must have been read with `keeps_lives`, and the graph merged by line.
struct growth growing_find(const struct profile *profile, const struct call_graph *graph);

static inline void growth_free(struct growth *growth)
{
	vec_free(&growth->stacks);
}

#define AUTO_GROWTH CLEANUP(growth_free)
