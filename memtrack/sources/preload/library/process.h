#pragma once

#include "sources/preload/library/threads.h"

// Handles every hook but an allocator's. Returns as handle_hook() does.
uint64_t handle_process_hook(struct caller *caller);
