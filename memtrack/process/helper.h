// Runs a job that must not be left half done, such as borrowing a thread, in a process of its own.
//
// The helper is a fork of memtrack in a new session, so what stops or kills memtrack, its group or
// its terminal does not reach it. It changes nothing in memtrack's memory: for that it asks, and it
// waits for an answer only while memtrack is running.
#pragma once

#include <sys/types.h>

#include "util/base.h"

struct helper;

struct helper_question {
	int kind, value;
};

struct helper_job {
	// In the helper, where memtrack's descriptors are closed. What it writes to `outcome` is
	// copied to the caller's when it ends.
	void (*run)(void *context, struct helper *helper);
	// In memtrack.
	int (*answer)(void *context, const struct helper *helper, struct helper_question question);
	void *context, *outcome;
	size_t outcome_size;
};

// Returns 0 once the helper has ended, or a negative errno if it did not run to its end.
int helper_run(const struct helper_job *job);
// For `run`. Returns the answer, or -ECANCELED from when memtrack is stopped, stuck or gone.
int helper_ask(struct helper *helper, struct helper_question question);
// For `answer`: whether the helper has been waiting from its question until now.
bool helper_still_waits(const struct helper *helper);
// Whether the thread is one of any memtrack's helper, or has ended.
bool helper_may_be(pid_t tid);
