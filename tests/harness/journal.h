// What a fixture says about itself on stdout: the ground truth for pids, tids and resident memory.
#pragma once

#include "harness/event.h"

struct journal_run {
	const char *track;
	uint64_t pid, tid;
};

struct journal_reading {
	uint64_t line, pid, time_ns;
	uint64_t resident[MEMBER_COUNT];
};

struct journal {
	VEC(struct journal_run) runs;
	VEC(struct journal_reading) readings;
	size_t ends;
	const char *skip;    // why the fixture cannot run here
	const char *failure; // a check of its own that failed
};

struct journal *journal_parse(const char *output);
