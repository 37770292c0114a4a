// Leak suppressions in LeakSanitizer's syntax: `leak:PATTERN` lines. A pattern matches part of a
// function, file or module name; `*` matches anything, and `^` and `$` anchor it.
#pragma once

#include "trace/event.h"
#include "util/vec.h"

enum {
	MAX_SUPPRESSIONS_BYTES = 1 << 20
};

struct suppressions {
	VEC(char *) patterns;
};

// Each adds to the list, or logs the faulty line and returns false.
bool suppressions_load(struct suppressions *suppressions, const char *path);
bool suppressions_parse(struct suppressions *suppressions, const char *text, size_t size,
			const char *path);
void suppressions_free(struct suppressions *suppressions);

bool suppression_matches(const char *pattern, const char *name);
// The first pattern that matches a name at the location, counting from 1; 0 when none does.
uint32_t suppressions_find(const struct suppressions *suppressions,
			   const struct trace_location *location);
// The same for the allocator's function, which is the innermost frame of LeakSanitizer's stacks.
uint32_t suppressions_find_allocator(const struct suppressions *suppressions, const char *name);
