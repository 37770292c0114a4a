// The tracer's state, shared by its parts:
//
//   supervisor  follows the process tree with ptrace, and lets held threads go
//   attaching   takes the command or the running processes under supervision
//   deliveries  deals with each signal on its way to a thread
//   last_look   stops a process that is ending, for --leak-check and --resident
//   takeover    replaces the library's hooks with probes
//   tree        keeps the processes and threads, and reports their births and deaths
//   probing     keeps each process's probes in step with what it has mapped
//   decode      turns the ring's records into events
//   mappings    does that for --mmap and --rss
#pragma once

#include <pthread.h>
#include <sys/resource.h>

#include "process/interruption.h"
#include "record/lifecycle.h"
#include "sources/uprobes/changes.h"
#include "sources/uprobes/closer.h"
#include "sources/uprobes/placement/plan.h"
#include "sources/uprobes/programs.h"
#include "sources/uprobes/ring.h"
#include "sources/uprobes/tripwire.h"

#define SETUID_REASON "it runs a setuid program, which only root may record; use sudo"
#define OTHER_TRACER_REASON                                                                        \
	"another program traces it, so the events of --mmap and --rss are missing; record it "     \
	"without that debugger or tracer"

struct layout;

// An address space, which processes share after vfork or CLONE_VM.
struct probed_memory {
	struct space *space;
	struct layout *layout;
	uint64_t program_break;
	unsigned int users;
	int resident_slot; // -1 until a thread is recorded
};

// What this source keeps for a process: its PART_UPROBES.
struct traced_process {
	pid_t pid;
	struct probed_memory *memory; // NULL unless the tracer reports its events
	bool is_probed;               // else the library records its heap
	// From an exec until the library has said where it is, which tells its mappings from these.
	bool awaits_library;
	VEC(struct {
		struct trace_event event;
		uint64_t pc;
	})
	early_mappings;
	VEC(struct thread *) threads;
	struct tripwire tripwire;

	// Links follow one thread's address space. That is the first thread, unless it has ended.
	pid_t anchor;
	VEC(struct code_file *) probed_files;
	fd_list links;

	char *program; // its path
	bool has_allocator, has_loader;
	// While its threads are being gathered for the last look: since when, and who called _exit.
	uint64_t gathering_since_ns, checked_ns;
	pid_t exiting_tid;
	bool is_interrupted; // any stop gathers a thread, and not only that of its exit
	bool lacks_threads, was_looked_at;
	bool is_ending, is_being_released;
};

struct deliveries {
	// Signals that wait until the thread is out of the allocator, and those that have been sent
	// again since and need their details back.
	VEC(siginfo_t) deferred, resent;
	uint64_t deferred_until_ns; // at the latest; 0 if none waits
	// For noticing a flood of signals.
	uint64_t window_start_ns;
	unsigned int ticks_in_window, overtaken;
};

struct thread {
	pid_t tid;
	struct traced_process *process;
	struct thread_state *state; // NULL unless it is recorded
	bool is_exiting;

	// Until its first stop: where its creator stood.
	bool is_newborn;
	uint64_t creator_sp, stack_top;

	struct move *move, *unmapping; // a realloc may unmap
	uint64_t moving_address;
	uint64_t last_freed_key, last_allocated_key;
	pid_t awaited_process; // it is kept stopped until that one has been released
	bool is_parked;
	bool is_gathered;        // it is kept stopped for the last look
	bool is_stopped_for_job; // at its last trap
	bool is_outside_calls;   // it is gathered for a takeover, and may stay so
	bool is_loose;           // recorded, but no longer traced
	struct interruption interruption;
	struct deliveries deliveries;
};

struct tracker {
	struct tracer_source source;
	struct recording *recording;
	const struct heap_sources *sources;
	bool is_loaded, has_failed_to_load;
	uint64_t round_end; // in the ring
	tid_list seized;    // the processes to attach to
	struct programs programs;
	struct ring ring;
	struct closer closer;
	struct changes changes;
	struct map threads;
	uint64_t last_layout_id;
	uint64_t timeout_ns;        // between rounds
	uint64_t position, records; // of the ring, after the last round
	bool is_eager;
	enum probe_style probe_style;
	bool watches_exec; // a setuid program would lose its privileges under this tracer

	pthread_t planner; // runs while `likely_file` is set
	struct code_file *likely_file;

	// A block's key -> the thread whose last free, or last allocation, it was.
	struct map last_freed, last_allocated;

	uint64_t lost[LOSS_KINDS], skipped_runs, skipped_rss_runs, counted_skips_ns;
	uint64_t threads_recorded;
	struct map watched; // the ids of threads that are parked or loose, or have a deadline
	uint64_t creator_killed_ns; // when a thread last died while making a child
	// Descendants that could not be attached to, until the trace can say so.
	VEC(struct refusal {
		pid_t pid;
		char *reason;
	})
	refused;
	// New threads that stopped before their creator told of them.
	VEC(struct orphan {
		pid_t tid;
		int status;
		uint64_t since_ns;
	})
	orphans;
};

bool tracker_may_probe(void *context);
// Loads the BPF programs, unless that is done. Reports a failure and returns false.
bool tracker_load(struct tracker *tracker);

// Starts to trace the thread `tid`, or with 0 all threads of the process. NULL if none is traced
// then; `*error` is set if that is not NULL.
struct traced_process *attaching_seize(struct tracker *tracker, pid_t pid, pid_t tid, int *error);
// These take the tracker, and are as in struct tracer_source.
bool attaching_trace_command(void *context, bool is_optional, bool gains_privileges);
enum target_result attaching_attach(void *context, pid_t pid, bool is_optional);
void attaching_begin(void *context);
void attaching_await_exec(void *context, pid_t pid, pid_t tid, bool gains_privileges);
void attaching_cancel_exec(void *context, pid_t pid);
void attaching_make_way(void *context, pid_t tid);
void attaching_follow(void *context, pid_t pid);
bool takeover_run(void *context, pid_t pid, pid_t tid);
uint64_t supervisor_work(void *context);
bool supervisor_has_tracees(const void *context);
void supervisor_finish(void *context, bool has_tree_ended);
void decode_begin_round(void *context);
uint64_t decode_until(void *context, uint64_t time_ns, bool is_last);

// What is known of a stopped thread. Ask once for each stop.
struct stop supervisor_stop_of(struct tracker *tracker, struct thread *thread);

void supervisor_resume(struct tracker *tracker, struct thread *thread, int signal);
// Resumes the gathered threads. That frees a process that has been released.
void supervisor_disperse(struct tracker *tracker, struct traced_process *process);
// Handles the stops that have come. Returns whether there may be more.
bool supervisor_handle_changes(struct tracker *tracker);

// At a thread's exit stop. May set `is_gathered`.
void last_look_at_exit(struct tracker *tracker, struct thread *thread, uint64_t system_call);
// For a gathered thread's process: takes the look once all its threads are there.
void last_look_continue(struct tracker *tracker, struct traced_process *process);
// At the end of the recording: takes the look at a process that still runs, and releases it.
void last_look_and_release(struct tracker *tracker, pid_t pid);
// A look after which the process runs on; see `look_at` in record/source.h.
bool last_look_in_passing(void *context, pid_t pid);

bool deliveries_is_hold(const siginfo_t *info, const void *unused);
// At a hold: sends the signals that it cancelled, or that waited for it.
void deliveries_at_hold(struct thread *thread);
// At the stop for any other signal. Returns the signal to pass on, or 0. If the thread has become
// loose, it is to be detached.
int deliveries_at_signal(struct tracker *tracker, struct thread *thread, const siginfo_t *info);
void deliveries_send_deferred(struct thread *thread);

#define traced_for_each(name, tracker)                                                             \
	process_for_each (row_, (tracker)->recording, PART_UPROBES)                                \
		for (struct traced_process *name = row_->parts[PART_UPROBES]; (name); (name) = NULL)

struct traced_process *tree_find(const struct tracker *tracker, pid_t pid);
struct traced_process *tree_add_process(struct tracker *tracker, pid_t pid);
struct thread *tree_add_thread(struct tracker *tracker, struct traced_process *process, pid_t tid);
// From here on the thread's calls are recorded.
void tree_record_thread(struct tracker *tracker, struct thread *thread);
// Each of these starts recording a process, and places its probes.
void tree_forked(struct tracker *tracker, struct traced_process *child,
		 const struct traced_process *parent, bool shares_memory);
void tree_executed(struct tracker *tracker, struct thread *thread, const struct rusage *usage);
void tree_attached(struct tracker *tracker, struct traced_process *process);
// These two are for a process that the library has recorded so far. The first only adds the
// kernel's events. The second returns the memory, for the other processes that share it.
void tree_followed(struct tracker *tracker, struct traced_process *process);
struct probed_memory *tree_taken_over(struct tracker *tracker, struct traced_process *process,
				      struct probed_memory *shared);
// For a process whose events the tracer does not report: lets its threads go.
void tree_stop_tracing(struct traced_process *process);
void tree_thread_exiting(struct tracker *tracker, struct thread *thread, bool alone);
// With its last thread goes the process. `usage` is NULL if the thread was only let go.
void tree_remove_thread(struct tracker *tracker, struct thread *thread, int wait_status,
			const struct rusage *usage);
// Stops recording the process; the supervisor lets each thread go at its next stop. With a
// `reason`, which tells the user why, the threads are stopped for that. It is NULL at the end of
// the recording.
void tree_release(struct tracker *tracker, struct traced_process *process, const char *reason);
// A process can have only one tracer, so memtrack lets go for another.
void tree_make_way(struct tracker *tracker, struct traced_process *process);
void tree_mark_unseen(struct tracker *tracker, struct traced_process *process, const char *reason);
void tree_mark_partly_seen(struct tracker *tracker, struct traced_process *process,
			   const char *reason);

// The command most likely uses memtrack's own C library. Between these two calls another thread
// gets that file ready, and no code file may be touched.
void probing_begin_planning(struct tracker *tracker);
void probing_end_planning(struct tracker *tracker);
// Attaches to the allocators among the process's mappings that it has no links for yet.
void probing_update(struct tracker *tracker, struct traced_process *process);
// The same, after reading the mappings anew, for every process that shares them.
void probing_refresh(struct tracker *tracker, struct thread *thread);
// Moves the process's links to another of its threads.
void probing_reanchor(struct tracker *tracker, struct traced_process *process, pid_t anchor);
void probing_stop(struct tracker *tracker, struct traced_process *process);
bool probing_has_leak_sanitizer(const struct tracker *tracker, const struct space *space);
// Whether a probe was placed at `address`.
bool probing_has_site(struct tracker *tracker, const struct traced_process *process,
		      uint64_t address);
// A program that copies its code copies the breakpoints, of which the kernel then knows nothing.
// This takes them out of such copies, and returns whether `address` lies in one.
bool probing_clean_copies(struct tracker *tracker, struct thread *thread, uint64_t address);
struct layout *layout_share(struct layout *layout);
void layout_release(struct tracker *tracker, struct layout *layout);
uint64_t layout_id(const struct layout *layout);

// Reads everything that is in the ring, and in the library's rings.
void decode_ring(struct tracker *tracker);
// Accounts for the runs of tracepoint programs that the kernel has skipped, if that is due.
void decode_skipped_runs(struct tracker *tracker, bool now);
void decode_forget_thread(struct tracker *tracker, struct thread *thread);
struct trace_event decode_event_of(const struct thread *thread, const struct record *record,
				   enum trace_event_type type, uint32_t function);
uint32_t decode_stack(struct tracker *tracker, struct thread *thread,
		      const struct call_record *record, struct stack_sample sample);

void mappings_decode(struct tracker *tracker, struct thread *thread,
		     const struct call_record *record);
void mappings_begin_unmapping(struct tracker *tracker, struct thread *thread,
			      const struct record *record);
void mappings_abandon_unmapping(struct tracker *tracker, struct thread *thread);
// Ends the wait for the library.
void mappings_report_early(struct tracker *tracker, struct traced_process *process);
void mappings_decode_pages(struct tracker *tracker, const struct thread *thread,
			   const struct pages_record *record);
