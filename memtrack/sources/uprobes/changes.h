// Finds the next tracee that has stopped or ended.
//
// To answer "any tracee", the kernel looks at each in turn, so starting thousands of threads would
// take quadratic time. With so many, the likeliest are asked first, and a search that has found
// nothing is not repeated at once.
#pragma once

#include <signal.h>

#include "util/base.h"

struct changes {
	pid_t likely[2];
	bool may_put_off; // set by a caller that will come back after changes_due_in_ns()
	bool was_put_off;
	uint64_t next_search_ns;
};

// After a birth: the child is about to stop, and its creator often makes another.
void changes_expect(struct changes *changes, pid_t creator, pid_t child);
// Describes a change without collecting it. False if none was found.
bool changes_peek(struct changes *changes, size_t tracee_count, siginfo_t *info);
// UINT64_MAX unless a search has been put off.
uint64_t changes_due_in_ns(const struct changes *changes);
