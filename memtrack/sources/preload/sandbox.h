// Whether seccomp filters allow every system call that the library makes. A call that would only
// fail does not count as allowed, since events would go missing.
#pragma once

#include <sys/types.h>

#include "util/base.h"

// For the struct sock_fprog that a thread is about to install.
bool sandbox_to_come_suits_library(pid_t tid, uint64_t address);
// For the filters that a stopped tracee has beyond memtrack's own. Only root can read them. Without
// root, no process with a filter that does not suit comes to be asked about.
bool sandbox_of_tracee_suits_library(pid_t tid);
