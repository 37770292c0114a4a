// What a recording asks of its sources, and what the two sources of heap events ask of each other.
//
// The library is the cheaper of the two. The tracer follows a process with ptrace, and records it
// with uprobes where the library cannot. It also brings the kernel's events of --mmap and --rss,
// for which it follows every process. Each function takes its source's `context`.
#pragma once

#include <sys/resource.h>

#include "record/recording.h"
#include "record/targets.h"

#define SOURCE_LIBRARY "preload"
#define SOURCE_PROBES "bpf"

struct child_ending {
	pid_t pid;
	int wait_status;
	struct rusage usage;
};

struct source {
	void *context;
	// Reports what has happened. Returns the nanoseconds after which it wants to be called
	// again.
	uint64_t (*work)(void *context);
	// Reports everything that has happened so far. While `paused`, stacks are not needed.
	void (*catch_up)(void *context, bool paused);
	// Whether it follows a process that is not memtrack's own child.
	bool (*has_processes)(const void *context);

	// These may be NULL. While one source waits for memtrack's children itself, as a tracer
	// must, the loop does not.
	bool (*waits_for_children)(const void *context);
	void (*note_ending)(void *context, const struct child_ending *ending);
	void (*forget_stacks)(void *context); // their ids, for a store
	// A tracer stops the process for inspection_look_at_stopped(), and lets it run on. False if
	// it does not trace it.
	bool (*look_at)(void *context, pid_t pid);
};

struct library_source {
	struct source source;
	// Before the command starts. True if a tracer should look at the command's exec.
	bool (*prepare_command)(void *context, bool *gains_privileges);
	// Once it has been started.
	void (*follow_command)(void *context, bool is_traced);
	// With `has_fallback`, it is silent about a process that uprobes might record.
	enum target_result (*attach)(void *context, pid_t pid, bool is_optional, bool has_fallback);
	// After the loop, and once the tracer has gone.
	void (*finish)(void *context);
	void (*close)(void *context);

	// Reports what has happened so far, with the tracer's events in between.
	void (*read_events)(void *context);
	// The time from which it may have events yet to report, or 0 before it has read any.
	uint64_t (*unread_from_ns)(void *context);
	// These two are for a process that the tracer holds at the start of a new program. The
	// first says whether the library suits it, unless it `has_probes`. If not, it keeps the
	// loader from loading the library. The second comes after the exec event, and may fail.
	bool (*suits_program)(void *context, pid_t pid, bool has_probes);
	bool (*start_in_program)(void *context, pid_t pid);
	// The process's program has gone, and the tracer reports that.
	void (*forget)(void *context, pid_t pid);
	// The tracer no longer reports the process's births, execs and death.
	void (*follow)(void *context, pid_t pid);
	// Has each thread wait before its next allocator call, until the hooks are taken out.
	void (*yield)(void *context, pid_t pid);
	// These two are for a process that the tracer has stopped: whether a thread is in a call
	// that the library has yet to finish, and taking the hooks out.
	bool (*is_in_call)(void *context, pid_t pid, pid_t tid);
	void (*remove_hooks)(void *context, pid_t pid);
};

struct tracer_source {
	struct source source;
	bool follows_all; // for the kernel's events
	bool (*may_probe)(void *context);
	// Reports a failure and returns false.
	bool (*prepare)(void *context);
	// Follows the command from its exec on. With `is_optional` it is silent if it cannot.
	bool (*trace_command)(void *context, bool is_optional, bool gains_privileges);
	target_attach_fn *attach;
	// Starts to record the processes that `attach` has taken.
	void (*begin_attached)(void *context);
	// After the loop. The calling thread then ends, which lets go of the remaining tracees
	// without waking them.
	void (*finish)(void *context, bool has_tree_ended);
	void (*close)(void *context);

	// Takes the process at the exec that the waiting thread `tid` is about to make, or gives
	// that up.
	void (*await_exec)(void *context, pid_t pid, pid_t tid, bool gains_privileges);
	void (*cancel_exec)(void *context, pid_t pid);
	// Lets go of the thread's process, which another program is about to trace.
	void (*make_way)(void *context, pid_t tid);
	// Replaces the library's hooks with uprobes. `tid` is 0, or a thread that waits in the
	// library for this. It reads the library's events meanwhile.
	bool (*take_over)(void *context, pid_t pid, pid_t tid);
	// The library has started in the process, so the kernel's events can be told from its own.
	void (*follow)(void *context, pid_t pid);
	// So that the library's events can be merged with these by time. The first notes what has
	// come so far. The second reports the events from before a time, and with `is_last` all of
	// those too. It returns the time of the next.
	void (*begin_round)(void *context);
	uint64_t (*read_until)(void *context, uint64_t time_ns, bool is_last);
};

#define ASK(source_, function, ...) (source_)->function((source_)->source.context, ##__VA_ARGS__)

// Either may be NULL.
struct heap_sources {
	struct library_source *library;
	struct tracer_source *tracer;
};

// Starts the command or attaches, and records until the end. Closes the sources.
void sources_run(struct recording *recording, struct heap_sources *sources);
// From the loop: puts the library into one more process. It reports a refusal as a warning.
enum target_result sources_attach_later(struct recording *recording, pid_t pid);
