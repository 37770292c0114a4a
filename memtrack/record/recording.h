// One recording: everything between an engine's captured events and the trace file.
//
// The front end opens it and hands it to an engine. The engine calls recording_begin() once the
// command has really started, and reports events from the loop in loop.h.
// processes.h and lifecycle.h have the calls that concern processes.
#pragma once

#include "record/options.h"
#include "record/order.h"
#include "record/user.h"
#include "record/walk.h"

struct recording;

// Forks the command, without running it, and opens the output. If either fails, that is reported
// and the recording has failed; it must still be closed.
struct recording *recording_open(const struct record_options *options);
// Replaces the output file with a new trace. `info` needs only its engine, and flags beyond those
// that the options imply; its start is now, unless it says otherwise.
void recording_begin(struct recording *recording, struct trace_info info);
// Flags for the trace that is yet to begin.
void recording_add_flags(struct recording *recording, uint32_t flags);
// Frees the recording and returns memtrack's exit status.
int recording_close(struct recording *recording);

// Call this after reporting why.
void recording_fail(struct recording *recording);
bool recording_has_failed(const struct recording *recording);
bool recording_has_begun(const struct recording *recording);
// Whether the trace has reached --max-size, and takes no more events.
bool recording_is_full(const struct recording *recording);
// How many recorded processes have been killed for memory, or are dying of that.
uint64_t recording_kill_count(const struct recording *recording);
// True outside a region, where allocations are not wanted.
bool recording_is_paused(const struct recording *recording);
bool recording_writes_to(const struct recording *recording, int fd);
// For a trace that is closed well after its last process ended or was let go. The first call
// counts.
void recording_set_end(struct recording *recording, uint64_t time_ns);

const struct record_options *recording_options(const struct recording *recording);
const struct user *recording_user(const struct recording *recording);
struct code_files *recording_files(struct recording *recording);
struct stacks *recording_stacks(struct recording *recording);
struct walk *recording_walk(struct recording *recording);

uint32_t recording_string(struct recording *recording, const char *text);
// The trace's string for an entry point's name; 0 if there is no such entry point.
uint32_t recording_function_id(struct recording *recording, size_t entry_point);
// Whether the function with that id takes an alignment.
bool recording_function_aligns(const struct recording *recording, uint32_t id);

// An event whose time is 0 is stamped now. `space` is needed only for allocations and mappings.
void recording_event(struct recording *recording, const struct space *space,
		     struct trace_event *event);
void recording_note(struct recording *recording, pid_t pid, enum note_kind kind, uint64_t address,
		    uint64_t size);
// For a call that gives up the block or mapping in `release`; see order.h.
struct move *recording_begin_move(struct recording *recording, const struct space *space,
				  const struct trace_event *release);
void recording_end_move(struct recording *recording, const struct space *space, struct move *move,
			struct trace_event *event);

// Call this after the event. `heap` is the one that the call named, or 0.
void recording_place_block(struct recording *recording, struct space *space,
			   const struct trace_event *event, size_t entry_point, uint64_t heap);
// For a call that concerns a whole heap. `call` is like the event of a free, with the heap as its
// address; for a control or a result, that is as arenas.h gives it.
void recording_heap_call(struct recording *recording, struct space *space, size_t entry_point,
			 struct trace_event call);

// These read what they report from /proc, through a thread of the process.
void recording_rss(struct recording *recording, pid_t pid, pid_t tid);
// The process's title, its threads' names and its RSS. Call this on attaching, and when a process
// or the recording is about to end. Between those, titles and names are read about once a second.
void recording_describe(struct recording *recording, pid_t pid, pid_t tid);
// For a thread that is about to end by itself.
void recording_name_thread(struct recording *recording, pid_t pid, pid_t tid);

void recording_release_space(struct recording *recording, struct space *space);

// Has the sources report everything that has happened so far.
void recording_catch_up(struct recording *recording);
// Writes the events that wait for a name or for another thread's realloc, as they are.
void recording_write_waiting(struct recording *recording);
// For a store. The first has everyone forget the ids of stacks, unless an event that has one is
// still waiting. The second does that for some of the locations in files' code.
bool recording_forget_stacks(struct recording *recording);
void recording_forget_locations(struct recording *recording,
				bool (*is_kept)(const void *context, uint32_t id),
				const void *context);
// Whether a realloc or munmap of the process has begun and not ended.
bool recording_has_moves(const struct recording *recording, pid_t pid);

// Whether any event waits for one of those to end.
bool recording_has_waiting(const struct recording *recording);
// See `look_at` in source.h.
bool recording_look_at_tracee(struct recording *recording, pid_t pid);

// Sees each event in its final order, but may report none from there. `on_wait` is called from
// the loop, and may.
struct recording_observer {
	void (*on_event)(void *context, const struct trace_event *event);
	void (*on_wait)(void *context, uint64_t now_ns);
	void *context;
	void (*expect_free)(void *context, uint64_t address); // a hint, which may be wrong
};

void recording_set_observer(struct recording *recording, struct recording_observer observer);
const struct recording_observer *recording_observer(const struct recording *recording);

// Starts or stops a region, after everything that has happened so far. The caller keeps these
// balanced. Without a name, it leaves no mark in the trace.
void recording_region(struct recording *recording, pid_t pid, const char *name, bool start);
