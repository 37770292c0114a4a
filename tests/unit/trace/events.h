// Seeded events of every type, with both likely and extreme values.
#pragma once

#include "memory_trace.h"
#include "seeded.h"

enum {
	EVENT_STACKS = 40,
	EVENT_ADDRESSES = 64
};

struct event_source {
	uint64_t random, time_ns;
	uint64_t addresses[EVENT_ADDRESSES];
};

// Defines the strings and stacks that the events use.
void define_names(struct memory_trace *trace);
struct trace_event next_event(struct event_source *source);
void assert_same_event(const struct trace_event *actual, const struct trace_event *expected);
