// Whether the library can get into a program: before its start, and at its start.
#pragma once

#include "sources/preload/protocol.h"

// Looks along PATH, as the command's start does.
enum exec_obstacle program_obstacle_of_command(const char *command);
// For a process that this thread holds at the end of its exec. EXEC_CLEAR if its loader is going to
// load the library, and EXEC_STATIC if nothing but the lack of a loader is in the way.
enum exec_obstacle program_obstacle_at_start(pid_t pid, const char *library_path);
// Takes the library out of the process's LD_PRELOAD, at that same moment.
void program_drop_library(pid_t pid, const char *library_path);
bool program_has_little_address_space(pid_t pid);
// Whether it is small enough for its limit on mlockall; `own_bytes` of it are memtrack's.
bool program_could_lock_all(pid_t pid, uint64_t own_bytes);
