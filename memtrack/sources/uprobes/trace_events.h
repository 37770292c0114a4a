// Attaches programs to trace events, which are known by the numbers that tracefs gives them.
#pragma once

#include "sources/uprobes/links.h"

// `event` is like "kmem/rss_stat". Adds the link to `links`, and returns 0 or a negative errno.
int trace_events_attach(const char *event, int program, fd_list *links);
