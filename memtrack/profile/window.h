// The part of a recording that --at, --from and --to choose.
#pragma once

#include "util/base.h"

// The times as they were typed; NULL for those that were not.
struct window_request {
	const char *at, *from, *to;
};

// Holds the events after `from_ns`, up to and including `to_ns`. Both count from the start of the
// recording. A zeroed one is the whole recording.
struct window {
	uint64_t from_ns, to_ns;
	bool has_end;
	bool is_moment; // its end came from --at
};

static inline bool window_is_requested(const struct window_request *request)
{
	return request->at || request->from || request->to;
}

// Fits the request to a trace. If it does not fit, logs why, with the trace's length.
bool window_resolve(struct window *window, const struct window_request *request, const char *path,
		    uint64_t length_ns, uint64_t start_unix_ns);
