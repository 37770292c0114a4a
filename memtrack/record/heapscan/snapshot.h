// What a scan for holders takes from a stopped process: its blocks, where each pointer lies and
// leads, and the names of roots and types. It holds no contents, and refers to nothing else, so
// another thread can work on it while the process runs on.
#pragma once

#include "record/heapscan/graph.h"
#include "record/stack_sites.h"

enum pointer_strength {
	POINTER_STRONG,
	POINTER_WEAK,  // it leads back up, or into the middle of a block that others point to
	POINTER_STALE, // it lies in a container's unused room, or marks that room's end
	POINTER_IGNORED,
};

enum {
	POINTER_WORD_BITS = 30,
	LAST_POINTER_WORD = (1 << POINTER_WORD_BITS) - 1,
};

// Offsets that do not fit are stored as the largest that does.
struct pointer {
	uint32_t target, into;             // a block, and the offset in it
	uint32_t word : POINTER_WORD_BITS; // where it lies in its own block
	uint32_t strength : 2;
};

// Roots take their blocks in this order.
enum root_kind {
	ROOT_VARIABLE,
	ROOT_FRAME,
	ROOT_OTHER,
	ROOT_KINDS,
};

struct root {
	uint32_t name;
	uint32_t variable; // equal for the fields of one; 0 if it is none
	enum root_kind kind;
	bool is_cursor; // its name says that it only points into a structure, as `tail` does
	bool is_coroutine;
};

struct root_pointer {
	uint64_t address;
	uint32_t root; // an index
	struct pointer pointer;
};

// The words of a container's buffer that are in use. If `first` is above `end`, they wrap around.
struct used_words {
	uint32_t block, first, end;
};

// A block's type is a name, and where in the block a Python object starts.
enum {
	TYPE_NAME_BITS = 29,
	TYPE_NAME_MASK = (1 << TYPE_NAME_BITS) - 1,
	NOT_PYTHON = -1,
};

static inline uint32_t python_type(uint32_t name, size_t word)
{
	return name | (uint32_t)(word + 1) << TYPE_NAME_BITS;
}

// The word at which the object starts, or NOT_PYTHON.
static inline int python_object_word(uint32_t type)
{
	return (int)(type >> TYPE_NAME_BITS) - 1;
}

// Names are ids in a table that all snapshots share.
struct snapshot {
	block_list blocks; // in order. Those that the trace does not count are GENERATION_UNLISTED
	block_list pools;  // those that it counts, but that hold other blocks
	stack_site_list sites; // by stack
	uint32_t *types;       // for each block; 0 if it is not known
	bool *has_one_owner;   // for each block of a Python, by its count of references; or NULL
	VEC(struct pointer) pointers;
	VEC(uint32_t) first_pointers; // for each block, and one more
	VEC(struct root) roots;
	VEC(struct root_pointer) root_pointers;
	VEC(struct used_words) used;
	uint32_t lost_name, garbage_name, pools_name, rest_name, coroutine_name;
	bool is_before_fall, has_python;
};

#define for_each_pointer(pointer, snapshot, block)                                                 \
	for (struct pointer *pointer =                                                             \
		     (snapshot)->pointers.items + (snapshot)->first_pointers.items[block];         \
	     (pointer) <                                                                           \
	     (snapshot)->pointers.items + (snapshot)->first_pointers.items[(block) + 1];           \
	     (pointer)++)

static inline uint64_t requested_size(const struct heap_block *block)
{
	return block->size - block->slack;
}

static inline struct stack_site site_of(const struct snapshot *snapshot, uint32_t block)
{
	return stack_site_in(&snapshot->sites, snapshot->blocks.items[block].stack);
}

// Calls must come in the order of `source`.
static inline void snapshot_add_pointer(struct snapshot *snapshot, uint32_t source,
					struct pointer pointer)
{
	while (snapshot->first_pointers.count <= source)
		vec_push(&snapshot->first_pointers, (uint32_t)snapshot->pointers.count);
	if (pointer.target != source)
		vec_push(&snapshot->pointers, pointer);
}

// Call this after the last pointer.
void snapshot_close(struct snapshot *snapshot);
// Gives each pointer the strength that its place and its target imply.
void snapshot_weigh_pointers(struct snapshot *snapshot);
void snapshot_free(struct snapshot *snapshot);
