// The cgroup that `watch` is asked to follow.
#pragma once

#include "process/proc.h"

// These give the cgroup's folder, which the caller frees, or report why not and return NULL.
// `typed` is a folder, or a name as /proc/PID/cgroup gives it.
char *cgroup_find(const char *typed);
// A unit that is not running has no folder yet; this gives the one that it is going to have.
char *cgroup_of_unit(const char *name);

// The processes in it and below it, if it exists at present.
void cgroup_list(const char *folder, tid_list *pids);
