// Link-time optimisation may copy an allocator's fast path into its callers, which then reach no
// entry point. Each copy still calls the allocator's slow path, and is found by that.
#pragma once

#include "binary/symbols/module.h"
#include "util/map.h"
#include "util/vec.h"

typedef VEC(struct outside_call {
	uint64_t inner_function, caller;
	const char *caller_name; // lasts as long as the module
}) outside_calls;

// Adds each function that calls an inner function, and is neither an entry point nor another part
// of the allocator. The keys of both maps are addresses.
void find_outside_calls(struct module *module, const struct map *inner_functions,
			const struct map *entry_points, outside_calls *calls);
