// Finds allocators that were built with a prefix on their names, such as Arrow's je_arrow_mallocx.
// A name like that could be anyone's, so a prefix counts only if a function that is peculiar to the
// allocator has it too.
#pragma once

#include "binary/allocators/entry_points.h"
#include "binary/symbols/module.h"
#include "util/vec.h"

struct prefix_search {
	VEC(struct prefix {
		char *text;
		enum allocator_family family;
	})
	prefixes;
};

typedef VEC(struct prefixed_function {
	uint64_t address;
	int entry_point;
}) prefixed_functions;

// Takes each function of the module, and each variable if there is reason to think that the linker
// has dropped the peculiar functions.
void prefix_search_note(void *search, const struct elf_symbol *symbol);
// Adds the entry points under the prefixes, and frees the search.
void prefix_search_finish(struct prefix_search *search, struct module *module,
			  prefixed_functions *functions);
