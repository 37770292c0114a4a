// What every engine needs to follow a process tree: starting the command, reaping, deciding that
// the tree has ended, and accounting for what could not be recorded.
#pragma once

#include "record/loop.h"
#include "record/processes.h"

// 0 when attached.
pid_t lifecycle_command(const struct recording *recording);
// Has the command get a variable, once it is started.
void lifecycle_set_variable(struct recording *recording, const char *name, const char *value);
// The same for a list with colons, to whose front `value` is added.
void lifecycle_extend_variable(struct recording *recording, const char *name, const char *value);

// For an engine that does not hear of every birth: orphans of the tree become memtrack's children,
// so that it can tell when the last one has ended. Call this before the command starts.
void lifecycle_adopt_orphans(struct recording *recording);
void lifecycle_start_command(struct recording *recording);
// Waits for the command's exec. If that failed, reports why, sets the exit status and returns
// false.
bool lifecycle_confirm_start(struct recording *recording);

// For a child that memtrack starts for its own purposes after that.
void lifecycle_disregard_child(struct recording *recording, pid_t pid);

// Reaps those of memtrack's children that have ended, and tells the sources.
void lifecycle_reap(struct recording *recording);
// For a source that does its own waiting, as a tracer must. Any pid may be passed.
void lifecycle_note_end(struct recording *recording, const struct child_ending *ending);
void lifecycle_note_stop(struct recording *recording, pid_t pid, bool is_stopped);
// For an engine that sees the command's signals: one sent to the whole group is not sent twice.
void lifecycle_note_signal(struct recording *recording, pid_t pid, int signal, pid_t sender);
// For an engine whose processes would wait for a suspended memtrack: Ctrl-Z is then declined.
void lifecycle_forbid_suspending(struct recording *recording);

// True when attached, too.
bool lifecycle_command_has_ended(const struct recording *recording);
// The command and every adopted orphan have been reaped, and the engine follows no other process.
bool lifecycle_tree_has_ended(struct recording *recording, bool engine_has_processes);

// Unless some process has an allocator that is recorded, the trace is incomplete.
void lifecycle_saw_allocator(struct recording *recording);
// Warns that a process's allocations are not recorded, and marks it in the trace.
// `reason` names the cause and the fix. Each program that a process runs is marked at most once.
void lifecycle_unseen(struct recording *recording, pid_t pid, const char *name, const char *reason);
// The same for a process of which only some allocations may be missing. It is marked once for each
// cause, which is the reason up to its first number, colon or semicolon.
void lifecycle_partly_seen(struct recording *recording, pid_t pid, const char *name,
			   const char *reason);
// Makes the trace incomplete. `cause`, a string constant, names the cause and the fix, and is
// printed once; it may be NULL if the engine explains the loss itself.
void lifecycle_lost(struct recording *recording, uint64_t count, const char *cause);
uint64_t lifecycle_lost_count(const struct recording *recording);
