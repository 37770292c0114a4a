// The figures for `memtrack top`: how much each function holds now, and how much it has allocated
// and gained recently. An update takes time that depends on the number of stacks, and not on the
// length of the recording.
#pragma once

#include "profile/profile.h"

// Growth and rates are measured over up to this many updates.
enum {
	ACTIVITY_UPDATES = 10
};

enum activity_order {
	ORDER_BY_LIVE,
	ORDER_BY_GROWTH,
	ORDER_BY_RATE,
	ACTIVITY_ORDERS
};

struct activity_totals {
	uint64_t live, allocated, count;
};

// The stacks in which one function is innermost.
struct function_activity {
	const char *name;
	const struct trace_frame *frame; // the first that was seen; or NULL
	struct activity_totals now, earlier[ACTIVITY_UPDATES];
	wide growth;
	double bytes_per_second, calls_per_second;
};

// A zeroed one is empty.
struct activity {
	VEC(struct function_activity) functions;
	VEC(uint32_t) ranking;           // of the functions that hold or do anything
	VEC(uint32_t) function_of_stack; // beside profile->stacks
	struct string_table keys, names;
	uint64_t times_ns[ACTIVITY_UPDATES]; // of the earlier totals
	uint64_t now_ns, span_ns;            // the span is what growth and rates cover
	size_t updates;
};

// `now_ns` counts from the start of the recording.
void activity_update(struct activity *activity, const struct profile *profile, uint64_t now_ns);
// For when the profile is replaced by another of the same recording.
void activity_forget_profile(struct activity *activity);
void activity_rank(struct activity *activity, enum activity_order order);
void activity_free(struct activity *activity);
