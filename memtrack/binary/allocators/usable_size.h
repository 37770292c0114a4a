// Finds the function that tells how much of a block the program may use.
#pragma once

#include "binary/symbols/module.h"
#include "util/map.h"

// Maps the address of each entry point to that of its allocator's function. Only allocators that
// memtrack knows are included: another's may be a stub that aborts.
void usable_size_functions(struct module *module, struct map *functions);
