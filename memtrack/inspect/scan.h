// The leak check: a conservative scan of a stopped process.
//
// Memory is read once, in address order. Any aligned word that points into a block counts as a
// pointer. If the word lies in a live block, it links the two blocks. Otherwise it is a root,
// unless it lies in a dead stack frame, a freed block, or the allocator's or memtrack's own memory.
#pragma once

#include "inspect/thread_roots.h"
#include "record/recording.h"

// Reports each lost block. Returns NULL, or why the scan failed; it has then reported nothing.
const char *scan_for_leaks(struct recording *recording, pid_t pid, const struct survey *survey,
			   const struct stopped_threads *threads);
