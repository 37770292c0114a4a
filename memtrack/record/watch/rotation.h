// Writes a recording to a folder, as a series of traces that each begin with a summary of all that
// came before. The sources see one trace writer, whose calls are relayed here.
#pragma once

#include "record/options.h"
#include "record/watch/shelf.h"

enum {
	SMALLEST_KEEP = 1 << 20
};

// Counts since this recorder started. Another process may read them.
struct rotation_counts {
	uint64_t kills, lost_events;
};

struct rotation_listener {
	// Offers the newest file, for reading. If that is declined, it is offered again soon.
	bool (*take_file)(void *context, int fd);
	void *context;
	struct rotation_counts *counts;
};

struct rotation;

// The shelf must outlive it. The listener may be zeroed.
struct rotation *rotation_new(struct shelf *shelf, struct rotation_listener listener);
// For the recording's options.
const struct trace_store *rotation_store(struct rotation *rotation);
// After the recording has been closed.
void rotation_free(struct rotation *rotation);
