#pragma once

#include "sources/preload/library/threads.h"

// Handles every hook but an allocator's. Returns as handle_hook() does.
uint64_t handle_process_hook(struct caller *caller);
// Waits while the tracer takes the process over, unless the thread is in a call. Returns whether
// the call that the thread is beginning must start again, as its function may have probes now.
bool yield_to_tracer(void);
