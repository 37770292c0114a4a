// Who holds the live heap: a tree whose first level is the roots, such as variables, and in which
// each further step is blocks of one type or from one line. Every live block is in one step.
#pragma once

#include "trace/allocation_site.h"
#include "trace/names.h"
#include "trace/string_table.h"

// The share of a step's bytes that a child needs to continue its path.
#define HOLDERS_MAIN_SHARE 0.45

enum {
	HOLDERS_TOP = 0 // the parent of the roots; as a result, "none"
};

struct holder {
	uint32_t parent;                    // a lower index
	uint32_t first_child, next_sibling; // largest first; 0 ends the list
	// A root's name, the blocks' type, or else the function that allocated them.
	const char *name;
	bool is_type;
	// Where most of its bytes were allocated. NULL for a root, and without stacks.
	const struct trace_frame *frame;
	const struct trace_location *location;
	enum container container;

	uint64_t own_bytes, own_blocks;
	uint64_t bytes, blocks;  // with all the steps below it
	uint64_t retained_bytes; // the part of `bytes` that would be freed with it
	uint64_t earlier_bytes;  // `bytes` in the earlier scan
};

// The blocks of one stack in one step.
struct held_stack {
	uint32_t holder;
	uint32_t stack; // an index into the profile's stacks
	uint64_t bytes, blocks;
};

// `other` also points to blocks of `holder`, which keep about `bytes`.
struct holder_share {
	uint32_t holder, other;
	uint64_t bytes;
};

// Each process adds one scan. A zeroed one has no steps at all, not even HOLDERS_TOP.
struct holders {
	VEC(struct holder) steps;
	VEC(struct held_stack) stacks;
	VEC(struct holder_share) shares;  // largest first
	size_t process_count, scan_count; // the second includes those that were not chosen
	uint64_t longest_pause_ns;
	// Of the process with the largest scan. The last is 0 without an earlier scan.
	uint64_t time_ns, earlier_ns;

	struct string_table names;
	struct map step_of_key;
};

static inline const struct holder *holder_at(const struct holders *holders, uint32_t step)
{
	return &holders->steps.items[step];
}

static inline uint64_t holder_shared_bytes(const struct holder *holder)
{
	return holder->bytes - holder->retained_bytes;
}

static inline int64_t holder_growth(const struct holder *holder)
{
	return (int64_t)(holder->bytes - holder->earlier_bytes);
}

// Largest first. The children of HOLDERS_TOP are the roots.
#define holders_for_each_child(child, holders, step)                                               \
	for (uint32_t child = (holders)->steps.count ? holder_at(holders, step)->first_child : 0;  \
	     child; (child) = holder_at(holders, child)->next_sibling)

uint32_t holders_root_of(const struct holders *holders, uint32_t step);
// Follows the largest child for as long as that has about half of the bytes, and returns the last.
uint32_t holders_main_path(const struct holders *holders, uint32_t step);
// The same for the bytes that were gained since the earlier scan.
uint32_t holders_growing_path(const struct holders *holders, uint32_t step);
// Fills `path` from the root down, and returns its length.
size_t holders_path(const struct holders *holders, uint32_t step,
		    uint32_t path[TRACE_MAX_HOLDER_DEPTH]);

// For the ledger. It finds or adds a step; `line` tells apart those of one name.
uint32_t holders_step(struct holders *holders, struct holder wanted, const char *line);
// Adds up the steps' own figures, and puts the lists in order.
void holders_finish(struct holders *holders);
void holders_free(struct holders *holders);
