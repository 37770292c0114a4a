// Records CPU samples of a command's whole tree, through perf.
#pragma once

#include "record/recording.h"
#include "sources/cpu/options.h"

void cpu_engine_run(struct recording *recording, const struct cpu_options *options);
