// The one loop of a recording. It sleeps, acts on signals, keeps the file current, and has the
// sources report what has happened meanwhile.
#pragma once

#include "record/source.h"

void loop_add_source(struct recording *recording, const struct source *source);
void loop_remove_source(struct recording *recording, const struct source *source);

// Returns true once the tree has ended. Returns false if the recording ends first: on Ctrl-C, after
// --duration, or because it cannot go on. Either way the sources may have events left to report.
bool loop_run(struct recording *recording);
// After a recording that ended early, the command's status is still memtrack's to pass on.
void loop_await_command(struct recording *recording);

// Lets a reader of the file see the events that have been reported.
void loop_flush(struct recording *recording);

// Wakes the loop when `fd` is readable, and calls `serve` unless that is NULL.
void loop_watch(struct recording *recording, int fd, void (*serve)(void *context), void *context);
void loop_unwatch(struct recording *recording, int fd);
