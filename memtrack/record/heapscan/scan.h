// A conservative scan of a stopped process, for the leak check and for holders.
//
// Memory is read once, in address order. Any aligned word that points into a block counts as a
// pointer. If the word lies in a live block, it links the two blocks. Otherwise it is a root,
// unless it lies in a dead stack frame, a freed block, or the allocator's or memtrack's own memory.
#pragma once

#include "record/heapscan/capture.h"

// Fills in the graph of the survey's blocks, which must be open; or else the capture, if there is
// one. Returns NULL, or why the scan failed.
const char *scan_memory(struct graph *graph, const struct survey *survey,
			const struct stopped_threads *threads, struct capture *capture);
