// Keeps this library in the programs that a process starts, even with a cleared environment, and
// keeps it out of those that could not load it.
#pragma once

#include "sources/preload/library/entry.h"

// Handles a hook on any form of execve. Returns as handle_hook() does.
uint64_t exec_run(struct caller *caller);
