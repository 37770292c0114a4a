// What a fixture says about itself on stdout: the ground truth for ids, addresses, times and
// resident memory. fixtures/witness.h writes most of it.
#pragma once

#include "harness/event.h"

struct address_range {
	uint64_t start, end;
};

// Both are 0 if the program did not read the clock.
struct time_span {
	uint64_t from_ns, to_ns;
};

enum {
	MARKER_BEGIN,
	MARKER_END,
	MARKERS
};

struct journal_marker {
	uint64_t addr; // 0 if it was not told
	struct time_span span;
};

struct journal_run {
	const char *track;
	uint64_t pid, tid;
	struct journal_marker markers[MARKERS];

	// What the process looked like just after END, if `surveyed` is known.
	struct time_span surveyed;
	VEC(struct address_range) mapped;
	bool was_childless;
	const char *command; // its arguments, each followed by a tab; NULL if they were not told
};

// A pointer that keep() was given at a line.
struct journal_pointer {
	uint64_t line, addr;
};

struct journal_reading {
	uint64_t line, pid, time_ns;
	uint64_t first_changed; // the address from which pages have changed since the last, or 0
	uint64_t resident[MEMBER_COUNT];
};

// What the program freed when it emptied an owner, and a pattern for the names of its main path.
struct journal_owner {
	uint64_t bytes;
	const char *path;
};

struct journal {
	VEC(struct journal_owner) owners;
	VEC(struct journal_run) runs;
	VEC(struct journal_reading) readings;
	VEC(struct journal_pointer) kept;
	const char *source; // the path that the compiler was given, or NULL
	size_t ends;
	const char *skip;    // why the fixture cannot run here
	const char *failure; // a check of its own that failed
};

struct journal *journal_parse(const char *output);
