// Finds out whether a process's seccomp filters allow all of the library's system calls.
#pragma once

#include "sources/preload/inject/seccomp.h"

#include <sys/types.h>

// Returns 0, -EACCES if the filters cannot be read, or an error of stop_one_thread(). If a call
// would be killed or trapped, it returns -EPERM and names it. A filter can be read only from a
// stopped thread, so each thread with one of its own is stopped for a moment, by itself.
int filters_check(pid_t pid, const char **forbidden);

extern const struct named_call library_calls[];
extern size_t library_call_count;
// Clearing blocks takes a call that systemd's usual filter forbids, so it counts only if asked for.
void library_calls_include_clearing(void);
// Whether a stopped thread has turned on "syscall user dispatch", which sends it a SIGSYS for each
// system call that the library makes. Before Linux 6.4, this cannot be told.
bool filters_has_dispatch(pid_t tid);
