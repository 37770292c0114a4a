// --leak-check, --holders and --resident: looks at a process from outside, whichever engine records
// it.
//
// It learns of blocks from the recording's events, and takes readings of resident pages by itself.
// An engine only says when a process or the recording is about to end. Without these flags, every
// call here does nothing.
#pragma once

#include "record/heap_turns.h"
#include "record/heapscan/thread_roots.h"
#include "record/recording.h"

// Call these around the engine's run.
void inspection_open(struct recording *recording);
void inspection_close(struct recording *recording);

// Declares memory of memtrack's own in the process's present program. Children inherit that.
void inspection_exclude(struct recording *recording, pid_t pid, uint64_t start, uint64_t end);
// Says whether the process's present program sends notes from here on; see record/note.h.
void inspection_expect_notes(struct recording *recording, pid_t pid, bool are_sent);
// For an engine that hears of an exec only later: says that one has begun, or has failed.
void inspection_expect_exec(struct recording *recording, pid_t pid, bool is_under_way);

// For a process that waits at a turn of its heap: scans it for holders, if that is due. As with
// inspection_finish(), do not call it from inside the engine's catch-up.
void inspection_note_turn(struct recording *recording, pid_t pid, enum heap_turn turn);
// For a tracer that has been asked to stop a process in passing, and has caught up.
void inspection_look_at_stopped(struct recording *recording, pid_t pid,
				const struct stopped_threads *threads);

// The last look at a process, before its exit event or the end of the recording. The
// `ending` thread, if any, is held meanwhile. For a leak check this stops every thread with ptrace,
// and has the engine catch up; so do not call it from inside the engine's catch-up.
void inspection_finish(struct recording *recording, pid_t pid, struct ending ending);
// The same for an engine that is the process's tracer, has stopped it and has caught up.
void inspection_finish_stopped(struct recording *recording, pid_t pid,
			       const struct stopped_threads *threads);
// In place of those: says why the process cannot be scanned. `tid` is a thread through which its
// pages can still be read, or 0.
void inspection_give_up(struct recording *recording, pid_t pid, pid_t tid, const char *reason);
