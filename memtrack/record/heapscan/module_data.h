// Where the data of a process's program and libraries lies, and what it is called.
#pragma once

#include "binary/python/layout.h"
#include "binary/symbols/variables.h"
#include "record/space.h"

// What is kept of a file from one scan to the next. Addresses are the file's own.
struct file_data {
	struct variables *variables;
	const char *name;
	uint64_t start, end;
	bool is_program, is_c_library;
	GElf_Phdr thread_data;
	// Where the loader writes the number of its thread-local data, or the offset of that from
	// the thread pointer plus `offset_addend`. Each may be 0.
	uint64_t number_slot, offset_slot, offset_addend;
	// If it is CPython.
	uint64_t type_type, module_type; // the second is 0 for a version that is not known
	int python_minor;
	struct python_offsets python;
};

struct module_data {
	uint64_t start, end, bias;
	const struct file_data *file;
};

typedef VEC(struct module_data) module_data_list;

// Lists them in order. `cache` keeps each file's, since the first reading may be slow.
void module_data_find(module_data_list *modules, const struct space *space, struct map *cache);
// NULL if the address lies in none.
const struct module_data *module_data_at(const module_data_list *modules, uint64_t address);
// The start of a thread's copy of the module's thread-local data, or 0 if that is not known.
uint64_t module_data_of_thread(const struct module_data *module, pid_t tid,
			       uint64_t thread_pointer);
void module_data_free_cache(struct map *cache);
