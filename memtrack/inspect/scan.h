// The leak check: a conservative scan of a stopped process.
//
// Memory is read once, in the order of its addresses. An aligned word that points into a block is
// a pointer from the block in which it lies, or else a root, unless its memory is dead, freed, the
// allocator's or memtrack's.
#pragma once

#include "inspect/thread_roots.h"
#include "record/recording.h"

// Reports each lost block. Returns NULL, or why the scan failed; it has then reported nothing.
const char *scan_for_leaks(struct recording *recording, pid_t pid, const struct survey *survey,
			   const struct stopped_threads *threads);
