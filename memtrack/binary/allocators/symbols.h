// The functions among which a module's allocators are sought.
#pragma once

#include "binary/symbols/module.h"

// A stripped program may have an allocator linked in; a library exports its own.
static inline void each_allocator_candidate(struct module *module,
					    void (*visit)(void *, const struct elf_symbol *),
					    void *context)
{
	elf_file_each_function(module_file(module), visit, context);
	if (!*elf_file_soname(module_file(module)) && module_debug_file(module))
		elf_file_each_function(module_debug_file(module), visit, context);
}
