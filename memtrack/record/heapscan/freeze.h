// Stops every thread of a process that nobody traces, for the length of one call.
#pragma once

#include "record/heapscan/thread_roots.h"

// `work` runs on a thread of its own, which is the tracer, while the caller waits. Returns NULL, or
// why the process could not be stopped; `work` has then not run.
const char *freeze_process(pid_t pid, void (*work)(void *context, struct stopped_threads *threads),
			   void *context);
