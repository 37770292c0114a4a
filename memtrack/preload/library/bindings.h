// What each stub stands for, and the real function behind it.
#pragma once

#include "allocators/entry_points.h"
#include "preload/library/stubs.h"
#include "preload/library/system.h"

typedef uint64_t allocator_fn(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);

struct binding {
	allocator_fn *target; // NULL if nothing that is loaded defines it
	uint32_t generation;  // of the loaded code, when the target was looked for; 0 for never
	uint16_t function;    // the entry point that names its events
	uint8_t kind, traits;
	uint8_t arguments[ROLE_TOTAL];
	bool is_permanent;
	bool is_silent; // it only leads to another entry point, which is recorded instead
};

extern struct binding bindings[];
// Advances whenever code is unloaded, which makes everything that is cached by address suspect.
extern uint32_t code_generation;

void binding_resolve(uint32_t stub);

static inline const struct binding *binding_of(uint32_t stub)
{
	if (unlikely(LOAD(bindings[stub].generation) != LOAD(code_generation)))
		binding_resolve(stub);
	return &bindings[stub];
}

// For a program that found an entry point only because this library exports it, as a weak
// reference to sdallocx does: the nearest thing that the C API offers.
uint64_t binding_imitate(const struct binding *binding, const uint64_t *arguments, uint64_t size);
// Binds the C API now, while the loader's lock is sure to be free.
void bindings_prepare(void);
