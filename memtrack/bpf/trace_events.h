// Attaches programs to trace events, which are known by the numbers that tracefs gives them.
#pragma once

#include "bpf/links.h"

// tracefs, where it is mounted, or else a private mount that no process sees; -1 if there is none.
int trace_events_open(void);
// `event` is like "kmem/rss_stat". Adds the link to `links`, and returns 0 or a negative errno.
int trace_events_attach(int tracefs, const char *event, int program, fd_list *links);
