// For --holders: has the thread wait for a scan when the heap turns; see record/heap_turns.h.
#pragma once

#include "record/heap_turns.h"
#include "sources/preload/library/call.h"

// Sizes are those that the allocator has given.
void turns_note_allocation(uint64_t block, uint64_t size, uint64_t old_size);
void turns_note_free(uint64_t size);

// Call these outside any allocator call, and before its event is sent.
void turns_await_before_allocation(void);
// `size` is 0 if the function's allocator cannot be asked, as with operator delete.
void turns_await_before_free(uint64_t block, uint64_t size);
void turns_await(enum heap_turn turn);
