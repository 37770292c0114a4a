// Records CPU samples of a command's whole tree, through perf.
#pragma once

#include "cpu/options.h"
#include "record/recording.h"

void cpu_engine_run(struct recording *recording, const struct cpu_options *options);
