// The options of `memtrack cpu` that `memtrack record` does not have.
#pragma once

#include "util/base.h"

enum {
	DEFAULT_FREQUENCY = 997, // a prime, so as not to keep step with the program's own timers
	DEFAULT_STACK_SIZE = 32768,
	MOST_STACK_SIZE = 65528,
};

struct cpu_options {
	const char *perf;
	const char *perf_data; // where to keep perf's own output; may be NULL
	uint32_t frequency, stack_size;
	bool frame_pointers, software_clock, user_only;
};
