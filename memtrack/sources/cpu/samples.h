// Unwinds the stack of each CPU sample, and writes the sample to the trace.
#pragma once

#include "sources/cpu/tasks.h"

struct samples {
	struct tasks *tasks;
	uint32_t kernel_location, unknown_location;
	uint64_t count, unnamed,
		outgrown; // in generated code without names; deeper than their copy
	uint32_t stack_size;
};

void samples_add(struct samples *samples, const struct perf_record *record);
// Says how a profile could be better, where many of its samples fall short.
void samples_advise(const struct samples *samples);
