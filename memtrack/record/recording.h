// One recording: everything between an engine's captured events and the trace file.
//
// The front end opens it and hands it to an engine. The engine calls recording_begin() once the
// command has really started, reports events, and calls recording_wait() when it has none.
#pragma once

#include "record/launch.h"
#include "record/options.h"
#include "record/order.h"
#include "record/signals.h"
#include "record/walk.h"

// A descriptor that is served while the recording waits.
struct recording_service {
	int fd;
	void (*serve)(void *context);
	void *context;
};

struct recording {
	const struct record_options *options;
	struct user user;
	struct launch launch; // unless attaching
	struct signals signals;
	int output;
	bool created_output;

	struct trace_writer *writer; // NULL until it has begun
	struct code_files files;
	struct stacks stacks;
	struct walk walk;
	struct order order;
	VEC(struct recording_service) services;
	VEC(uint32_t) function_ids;

	// Set by the engine: records everything that has happened so far. While paused, events'
	// stacks are not needed.
	void (*catch_up)(void *engine, bool paused);
	void *engine;
	bool paused; // outside a region
	int open_regions;
	struct map markers; // the pids that run `memtrack region`

	int command_status; // the engine sets it, as an exit status
	bool saw_allocator; // the engine sets it
	bool failed;        // the engine sets it, after reporting why
	uint64_t ended_ns;  // the engine may set it, if it reads events well after they happen
	int write_error;
	uint64_t start_ns, flushed_ns, command_ended_ns, lost;
	unsigned int unseen_processes;
	bool told_of_stragglers;
};

// Forks the command, without running it, and opens the output. Reports a failure and returns false.
bool recording_open(struct recording *recording, const struct record_options *options);
// Replaces the output file with a new trace. `info` needs only its engine, and flags beyond those
// that the options imply; its start is now, unless it says otherwise.
void recording_begin(struct recording *recording, struct trace_info info);
// Frees the recording and returns memtrack's exit status.
int recording_close(struct recording *recording);

uint32_t recording_name_function(struct recording *recording, size_t entry_point);

// The trace's string for an entry point's name; 0 if there is no such entry point.
static inline uint32_t recording_function_id(struct recording *recording, size_t entry_point)
{
	return entry_point < recording->function_ids.count &&
			       recording->function_ids.items[entry_point]
		       ? recording->function_ids.items[entry_point]
		       : recording_name_function(recording, entry_point);
}

// An event whose time is 0 is stamped now. `space` is needed only for allocations and mappings.
void recording_event(struct recording *recording, const struct space *space,
		     struct trace_event *event);
// For a call that gives up the block or mapping in `release`; see order.h.
struct move *recording_begin_move(struct recording *recording, const struct space *space,
				  const struct trace_event *release);
void recording_end_move(struct recording *recording, const struct space *space, struct move *move,
			struct trace_event *event);

// These read what they report from /proc, through a thread of the process.
void recording_exec(struct recording *recording, pid_t pid, pid_t tid);
void recording_rss(struct recording *recording, pid_t pid, pid_t tid);

// Warns that a process's allocations are not recorded. `reason` names the cause and the fix.
void recording_unseen(struct recording *recording, pid_t pid, const char *name, const char *reason);
void recording_lost(struct recording *recording, uint64_t count);
void recording_release_space(struct recording *recording, struct space *space);
// Starts or stops a region, after everything that has happened so far. The caller keeps these
// balanced. Without a name, it leaves no mark in the trace.
void recording_region(struct recording *recording, pid_t pid, const char *name, bool start);
void recording_command_ended(struct recording *recording, int wait_status);

// Sleeps until a signal comes or the time is up, and keeps the file current. Returns false when the
// recording should end early: on Ctrl-C, after --duration, or because it cannot go on.
bool recording_wait(struct recording *recording, uint64_t timeout_ns);
