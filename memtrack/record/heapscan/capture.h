// Fills in a snapshot while scan.c reads a stopped process.
#pragma once

#include "record/heapscan/containers.h"
#include "record/heapscan/module_data.h"
#include "record/heapscan/thread_roots.h"

// Stand for the address of a root that has none.
enum {
	IN_KERNEL,
	IN_SHARED_MEMORY,
};

// What one capture leaves for the next. A zeroed one is empty.
struct capture_cache {
	struct string_table names;
	struct map files;
	struct map field_names; // a hash of a file's data and an offset -> a name
	struct map frame_names; // a code point's address -> a name, plus 1
};

struct capture {
	struct snapshot *snapshot;
	struct capture_cache *cache;
	const struct survey *survey;
	const struct graph *graph;
	bool is_attached;
	module_data_list modules;
	// Of each thread, the thread-local data of each module, in order.
	VEC(struct thread_data {
		uint64_t start, end;
		const struct module_data *module;
	})
	thread_data;
	struct map root_of_name;

	uint32_t next_block;                 // the first whose type has not been looked for
	struct map types, python_types;      // the address of a vtable or of a type -> a name, or 0
	uint64_t untyped_start, untyped_end; // memory in which the last look found no module
	const struct module_data *python;    // or NULL
	address_list python_modules;         // objects that may be modules
	address_list python_coroutines;
	uint64_t markers_end; // the words up to this address only mark places in a container
	uint64_t bytes_read;
};

// scan.c calls these, in this order. All but the first and the last repeat, and take addresses in
// order.
void capture_begin(struct capture *capture, const struct thread_roots *threads);
void capture_words(struct capture *capture, uint64_t start, const uint64_t *words, size_t count);
// `source` is NO_BLOCK for a root.
void capture_pointer(struct capture *capture, uint32_t source, uint64_t address, uint32_t target,
		     uint64_t pointer);
// After capture_pointer(), for a pointer to a block's start.
void capture_container(struct capture *capture, uint64_t address, uint32_t target,
		       struct word_in_view view);
void capture_end(struct capture *capture, const struct thread_roots *threads);

void capture_cache_free(struct capture_cache *cache);

// For the files that help it: block_types.c, python_objects.c and root_names.c.

// Finds or adds the root with that name.
uint32_t capture_root(struct capture *capture, struct root root);
void capture_add_root_pointer(struct capture *capture, uint32_t root, uint64_t address,
			      uint32_t target, uint64_t pointer);

static inline uint32_t capture_name(struct capture *capture, const char *name)
{
	return string_table_id(&capture->cache->names, name);
}

static inline bool capture_read(const struct capture *capture, uint64_t address, void *buffer,
				size_t size)
{
	const struct area *area = memory_map_area_at(&capture->survey->map, address);

	return area && !area->is_device &&
	       proc_read_memory(capture->survey->map.tid, address, buffer, size) == size;
}

// A name that ends within `size` bytes and has no control characters.
bool capture_read_name(const struct capture *capture, uint64_t address, char *name, size_t size);

enum {
	TYPED_WORDS = 8 // from a block's start, among which its type is
};

// The class whose vtable the word points to, or 0.
uint32_t class_of_vtable(struct capture *capture, uint64_t word);
// The type of the Python object in a block, or 0. `words` has TYPED_WORDS, with 0 past its end.
uint32_t python_type_of_block(struct capture *capture, uint32_t block, const uint64_t *words);
// For a pointer that lies at `offset` in a Python object's block.
enum pointer_strength python_weigh(const struct capture *capture, uint32_t source, uint64_t offset);
// Makes a root of each module's global variables, and of each coroutine.
void python_add_roots(struct capture *capture);
// The function's name if the block is a code object, or NULL. The caller frees it.
char *python_function_in(const struct capture *capture, uint32_t block);
// Whether the address lies among the frames of running Python functions.
bool python_is_in_frames(const struct capture *capture, uint64_t address);
// Gives each root pointer its root.
void roots_name(struct capture *capture, const struct thread_roots *threads);
