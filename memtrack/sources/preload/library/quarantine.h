// For a leak check: keeps glibc from reusing a freed block at once.
//
// A program may keep a pointer to a block that it has freed. If the next block got that address,
// the pointer would hold it. So the latest freed blocks, up to 4 MiB, are given back only later.
#pragma once

#include "sources/preload/library/call.h"

// Takes a block that the hook is about to free, and returns the one to free in its place, or 0.
uint64_t quarantine_exchange(const struct hook *hook, uint64_t block);
// Frees them all, so that the allocator's own figures are as they would have been.
void quarantine_empty(struct thread *thread, const struct caller *caller);
