// The tracer: uprobes on the allocators of an unmodified process tree, and the kernel's events.
// Alone, it is the BPF engine.
#pragma once

#include "record/source.h"

// NULL if it can run here; else the cause and the fix.
const char *bpf_engine_obstacle(const struct record_options *options);
// Sets `sources->tracer`. Beside a library, it loads its programs only once they are needed.
void tracer_open(struct recording *recording, struct heap_sources *sources);
