// The preload engine: a library inside each process, which needs no privileges.
#pragma once

#include "record/recording.h"

// NULL if it can record this; else the cause and the fix.
const char *preload_engine_obstacle(const struct record_options *options);
// Whether the library can get into the command, or into each process to attach to.
bool preload_engine_reaches(const struct record_options *options);
void preload_engine_run(struct recording *recording);
