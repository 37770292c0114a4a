// The tracker under test: memtrack, or another through its adapter (docs/reference/adapters.md).
#pragma once

#include "harness/tests.h"
#include "harness/tolerance.h"

struct tracker {
	const char *adapter; // NULL for memtrack
	const char *offers;
	const char *allocators; // globs of those that it supports; NULL for all
	struct precision precision;
	const char *version;     // from an adapter
	const char *unavailable; // why it cannot run here, or NULL
};

extern struct tracker tracker;

// Reports an unknown tracker, and returns false.
bool tracker_open(void);
const char *tracker_version(void);

// How exact its figures are on this fixture, which may ask it to sample.
struct precision tracker_precision(const struct fixture *fixture);

// These keep their files in `folder`. `target` is a program and its arguments, or NULL with a pid.
struct words *tracker_record(const struct test *test, const char *folder,
			     const struct words *target, pid_t pid);
struct words *tracker_events(const char *folder);
// For memtrack alone: its totals by stack.
struct words *tracker_report(const char *folder);
// What tells an adapter that the fixture asks for sampling or a leak check.
struct words *tracker_environment(const struct fixture *fixture);
// The variable through which the tracker's program gets a preloaded allocator.
const char *tracker_preload_variable(void);
// Whether memtrack says that the machine lacks "bpf" or "rmap".
bool tracker_machine_lacks(const char *feature);
