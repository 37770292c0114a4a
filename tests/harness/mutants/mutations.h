// The ways in which one event, or the stack of one, is spoilt.
#pragma once

#include "harness/event.h"

struct mutation {
	const char *name;
	// Returns false if the event has no such field. It may leave the event as it was.
	bool (*apply)(struct event *event, int64_t argument);
	int64_t argument;
};

struct frame_mutation {
	const char *name;
	// `frames` has room for one more. Returns how many there are then.
	size_t (*apply)(struct frame *frames, size_t count, size_t at);
};

extern const struct mutation mutations[];
extern const struct frame_mutation frame_mutations[];
extern const size_t mutation_count, frame_mutation_count;
