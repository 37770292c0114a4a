// The one loop of a recording. It sleeps, acts on signals, keeps the file current, and has a source
// report what has happened meanwhile.
#pragma once

#include "record/recording.h"

struct source {
	// Reports what has happened. Returns the nanoseconds after which it wants to be called
	// again.
	uint64_t (*work)(void *context);
	// Whether it follows a process that is not memtrack's own child.
	bool (*has_processes)(const void *context);
	void *context;
};

// Returns true once the tree has ended. Returns false if the recording ends first: on Ctrl-C, after
// --duration, or because it cannot go on. Either way the source may have events left to report.
bool loop_run(struct recording *recording, struct source source);
// After a recording that ended early, the command's status is still memtrack's to pass on.
void loop_await_command(struct recording *recording);

// Wakes the loop when `fd` is readable, and calls `serve` unless that is NULL.
void loop_watch(struct recording *recording, int fd, void (*serve)(void *context), void *context);
void loop_unwatch(struct recording *recording, int fd);
