// Attaches to the processes that do not report by themselves: those that appear in a cgroup, and
// recorded ones whose new program could not load the library, as in a container.
#pragma once

#include "record/source.h"

struct newcomers;

// `cgroup` is a folder, or NULL. With one, the recording goes on until it is told to end.
struct newcomers *newcomers_open(struct recording *recording, const char *cgroup);
void newcomers_close(struct newcomers *newcomers);
