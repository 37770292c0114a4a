// The tracker under test: memtrack, or another through its adapter (docs/adapters.md).
#pragma once

#include "harness/cells.h"

struct tracker {
	const char *adapter; // NULL for memtrack
	const char *offers;
	const char *version;     // from an adapter
	const char *unavailable; // why it cannot run here, or NULL
};

extern struct tracker tracker;

// Reports an unknown tracker, and returns false.
bool tracker_open(void);
const char *tracker_version(void);

// These keep their files in `folder`. `target` is a program and its arguments, or NULL with a pid.
struct words *tracker_record(const struct cell *cell, const char *folder,
			     const struct words *target, pid_t pid);
struct words *tracker_events(const char *folder);
// The variable through which the tracker's program gets a preloaded allocator.
const char *tracker_preload_variable(void);
// Whether memtrack says that the machine lacks "bpf" or "rmap".
bool tracker_machine_lacks(const char *feature);
