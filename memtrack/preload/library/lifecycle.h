// Tells the recorder of births, execs and exits, which it cannot watch from outside.
#pragma once

#include "preload/library/session.h"

// `arguments` may be NULL. `time_ns` is from before the child could have run.
void announce_child(long pid, char *const *arguments, uint64_t time_ns);
void announce_exec(char *const *arguments);
void announce_failed_exec(void);
void announce_exit(int status);

// Looks up everything that starting a program will need.
void exec_prepare(void);
// Sees to it that the exit status is announced.
void exit_prepare(void);
