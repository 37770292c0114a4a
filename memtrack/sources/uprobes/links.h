// Attaches a program to offsets in a file, for one process only.
#pragma once

#include <sys/types.h>

#include "util/vec.h"

typedef VEC(int) fd_list;

struct link_request {
	int program;
	const char *path;
	const uint64_t *offsets;
	size_t count;
	bool on_return;
	pid_t pid; // a process for uprobe_multi; for perf events, any living thread of it
};

// Adds the links to `links`: one with uprobe_multi, or a perf event for each offset.
// Returns 0 or a negative errno.
int links_attach(const struct link_request *request, bool multi, fd_list *links);

// The link's descriptor, or a negative errno.
int links_create_multi(const struct link_request *request);
// The perf event type of uprobes, or -1.
int links_perf_type(void);
