// Finds the functions of one executable or library that a recording must watch.
#pragma once

#include "binary/allocators/entry_points.h"
#include "binary/allocators/function_body.h"
#include "binary/allocators/inner_calls.h"

enum function_role {
	ROLE_OF_ENTRY_POINT = 1,
	ROLE_OF_HOUSEKEEPING, // the allocator calls its own entry points from here
	ROLE_OF_LOADER,       // libraries have been mapped or are about to go
	ROLE_OF_EXCEPTION,    // the calls under way will not return
	ROLE_OF_PTRACE,       // the program wants to be a tracer
	ROLE_OF_EXEC,         // it may be about to run a setuid program
};

// Addresses are the module's own.
struct allocator_functions {
	VEC(struct allocator_function {
		uint64_t address;
		enum function_role role;
		uint16_t entry_point;
		bool is_programs_own; // so what it calls or jumps to may have other callers too
	})
	list;
	uint64_t malloc, free, delete, abort; // or 0
	bool has_allocator, has_signature, has_restartable_sequences;
	bool is_glibc;
	bool is_cpp_runtime;     // whose operators only call the C API
	bool has_leak_sanitizer; // it uses ptrace on its own threads
	bool has_go_allocator;   // the user named a function of Go's, which cannot be watched
};

// What a module has of the allocators whose heaps can be freed whole.
struct heap_support {
	uint8_t families; // a bit for each enum allocator_family in which a thread can select a
			  // heap
	uint8_t malloc_family; // if the module has malloc, and otherwise FAMILY_OTHER
	bool shares_heaps;     // its mimalloc lets any thread allocate from any heap
	bool is_known;
};

// It costs nothing once the module's functions have been found.
struct heap_support allocator_heap_support(struct module *module);
// Whether it has mimalloc 3 or snmalloc; see record/own_frees.c.
bool allocator_frees_own_records(const struct module *module);
// The caller frees the list.
void allocator_functions_find(struct allocator_functions *found, struct module *module);
// Adds the functions that hold a copy of an allocator's fast path, and that memtrack does not know.
void allocator_functions_find_bypasses(struct module *module, outside_calls *calls);
struct code_image code_image_of(struct module *module, uint64_t address);
