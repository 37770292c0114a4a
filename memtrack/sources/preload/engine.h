// The library inside each process, which needs no privileges. Alone, it is the preload engine.
#pragma once

#include "record/source.h"

// NULL if it can record the heap here; else the cause and the fix.
const char *library_obstacle(void);
// The same for a recording without a tracer.
const char *preload_engine_obstacle(const struct record_options *options);
// Sets `sources->library`. A failure is reported, and fails the recording.
void library_open(struct recording *recording, struct heap_sources *sources);
