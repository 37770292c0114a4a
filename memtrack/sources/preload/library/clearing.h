// For a leak check: clears a block when it is handed out and when it is freed, so that a pointer
// which an earlier owner left there cannot hide a leak. Those bytes have no defined value, unless
// the allocator fills them with a pattern, and that is left. So no correct program can tell.
//
// A function that the user names may hand out objects that are ready for use, and is left alone.
#pragma once

#include "sources/preload/library/call.h"

// How much of the block the program may use; 0 if the hook's allocator cannot be asked.
static inline uint64_t usable_size_of(const struct hook *hook, uint64_t block)
{
	return block && hook->usable_size ? ((uint64_t (*)(uint64_t))hook->usable_size)(block) : 0;
}

// Makes no page resident that was not, and leaves the pages that the program has protected.
void clear_memory(uint64_t start, uint64_t end);
// `old_size` is what usable_size_of() said of the request's old block before the call. Returns how
// much of the new block the program may use.
uint64_t clear_new_block(const struct hook *hook, uint64_t block, const struct request *request,
			 uint64_t old_size);
void clear_freed_block(const struct hook *hook, uint64_t block);
