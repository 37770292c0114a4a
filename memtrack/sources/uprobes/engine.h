// The BPF engine: uprobes on the allocators of an unmodified process tree.
#pragma once

#include "record/recording.h"

// NULL if it can run here; else the cause and the fix.
const char *bpf_engine_obstacle(const struct record_options *options);
void bpf_engine_run(struct recording *recording);
