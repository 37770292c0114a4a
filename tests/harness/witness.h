// Compares the events of a track with what the program told of itself: the addresses of its blocks,
// the times around its markers, and its own file. Each function returns what is wrong, or NULL.
#pragma once

#include "harness/judge.h"

struct witness *witness_new(const struct trial *trial);

// Whether the program read these times, and by the harness's clock. A time namespace has another.
bool witness_knows(const struct witness *witness, struct time_span span);
// Whether the program's clock moved on between a run's markers.
bool witness_time_passed(const struct witness *witness, const struct journal_run *run);

// For the allocation and the free of MARKER_BEGIN or MARKER_END.
const char *witness_marker(const struct witness *witness, const struct journal_run *run, int which,
			   const struct event *event);
// For an event that has matched a step.
const char *witness_step(struct witness *witness, const struct journal_run *run,
			 const struct step *step, const struct event *event);
// For the arguments of the last exec before a run's END. NULL if the tracker saw none.
const char *witness_command(const struct journal_run *run, const char *command);
const char *witness_finish(const struct witness *witness);
