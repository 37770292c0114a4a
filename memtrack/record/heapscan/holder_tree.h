// Turns a snapshot into a tree of steps, whose size depends on the shapes of the program's
// structures and not on the number of its blocks. Any thread may do this.
//
// Dominators alone would leave most of a real heap to no variable, since nearly everything is
// pointed to twice. So each block goes under the nearest root (placement.c), and then the tree says
// of each step which of the blocks below it would be freed with it (retention.c).
#pragma once

#include "record/heapscan/snapshot.h"
#include "trace/event.h"

enum {
	NO_STEP = 0, // the parent of the roots
	MOST_KEPT_STEPS = 4096,
};

struct holder_step {
	uint32_t parent;      // a lower index
	uint32_t name;        // of a root or a type; or 0
	uint32_t kind, stack; // of the blocks' site; see stack_sites.h
	uint8_t depth;        // a root's is 0
	uint8_t root_kind;
	uint32_t root; // the step at the top of its path
};

struct held_blocks {
	uint32_t step, stack;
	uint32_t retainers; // bit N: they would be freed with the step at depth N of their path
	uint64_t bytes, blocks;
};

// `other` points to blocks of `step`, and has another root.
struct step_share {
	uint32_t step, other;
	uint64_t bytes, blocks;
};

// A zeroed one is empty.
struct holder_tree {
	VEC(struct holder_step) steps; // [0] is NO_STEP
	VEC(struct held_blocks) held;
	VEC(struct step_share) shares;
	uint64_t bytes;
};

// `former` is the process's last tree, and may be empty.
void holder_tree_build(struct holder_tree *tree, struct snapshot *snapshot,
		       const struct holder_tree *former);
void holder_tree_free(struct holder_tree *tree);

// The parts of that work.

enum {
	LINK_WORDS = 64 // links and back pointers lie among a block's first words
};

// A hash of three numbers. Among a few thousand, two are the same once in 2^40 scans.
static inline uint64_t key_of(uint32_t first, uint32_t second, uint32_t third)
{
	uint64_t mixed = ((uint64_t)first << 32 | second) * 0x9e3779b97f4a7c15ULL;

	return ((mixed ^ mixed >> 29) * 0xbf58476d1ce4e5b9ULL + third) ?: 1;
}

struct placement {
	uint32_t *steps, *parents; // for each block; a root's blocks have the parent NO_BLOCK
	uint32_t *order;           // the blocks, each after its parent
	uint32_t held_count;       // the rest of `order` is lost, or has only stale pointers to it
	uint32_t *root_steps;      // for each root of the snapshot
};

// Fills in the tree's steps. It weakens the pointers that it finds to lead back up.
void placement_make(struct placement *placement, struct holder_tree *tree,
		    struct snapshot *snapshot, const struct holder_tree *former);
void placement_free(struct placement *placement);
// Returns whether any of them had placed a block.
bool back_pointers_weaken(struct snapshot *snapshot, const struct holder_tree *tree,
			  const struct placement *placement);
// Returns each block's retainers, for the caller to free, and fills in the tree's shares.
uint32_t *retention_find(struct holder_tree *tree, const struct snapshot *snapshot,
			 const struct placement *placement);
uint32_t holder_tree_add_step(struct holder_tree *tree, struct holder_step step);
// How many steps two paths have in common.
unsigned int holder_tree_common_depth(const struct holder_tree *tree, uint32_t a, uint32_t b);
