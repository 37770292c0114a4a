// A command's output: stdout, or a file that is replaced only once all of it has been written.
#pragma once

#include "util/base.h"

struct output {
	FILE *file;
	const char *name;
	char *target, *draft; // NULL when writing in place
	char *buffer;
};

// A NULL path, or "-", is stdout. Both log the cause when they return false.
bool output_open(struct output *output, const char *path);
bool output_commit(struct output *output);
// Removes the draft of an output that was not committed. Accepts a zeroed one.
void output_discard(struct output *output);
bool output_wants_color(const struct output *output);
// Logs and returns true when writing to `path` would destroy `input`.
bool output_would_replace(const char *path, const char *input);

#define AUTO_OUTPUT CLEANUP(output_discard)
