// The BPF engine's state, shared by its parts:
//
//   supervisor  follows the process tree with ptrace, and lets held threads go
//   tree        keeps the processes and threads, and reports their births and deaths
//   probing     keeps each process's probes in step with what it has mapped
//   decode      turns the ring's records into events
#pragma once

#include <pthread.h>
#include <sys/resource.h>

#include "allocators/plan.h"
#include "bpf/closer.h"
#include "bpf/interruption.h"
#include "bpf/programs.h"
#include "bpf/ring.h"
#include "bpf/tripwire.h"
#include "record/lifecycle.h"

struct layout;

// An address space, which processes share after vfork or CLONE_VM.
struct memory {
	struct space *space;
	struct layout *layout;
	uint64_t program_break;
	unsigned int users;
};

struct process {
	pid_t pid;
	struct memory *memory; // NULL until it is recorded
	VEC(struct thread *) threads;
	struct tripwire tripwire;

	// Links follow one thread's address space. That is the first thread, unless it has ended.
	pid_t anchor;
	VEC(struct code_file *) probed_files;
	fd_list links;

	char *program; // its path
	bool has_allocator;
	bool is_being_released;
	uint64_t peak_rss_bytes;
};

struct thread {
	pid_t tid;
	struct process *process;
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
	struct interruptions interruptions;
};

struct tracker {
	struct recording *recording;
	struct programs programs;
	struct ring ring;
	struct closer closer;
	struct map processes, threads;
	uint64_t last_layout_id;
	enum probe_style probe_style;
	bool watches_exec; // a setuid program would lose its privileges under this tracer

	pthread_t planner; // runs while `likely_file` is set
	struct code_file *likely_file;

	// A block's key -> the thread whose last free, or last allocation, it was.
	struct map last_freed, last_allocated;

	uint64_t lost, peak_rss_bytes;
	unsigned int parked_threads;
	// New threads that stopped before their creator told of them.
	VEC(struct orphan {
		pid_t tid;
		int status;
		uint64_t since_ns;
	})
	orphans;
};

// Runs until every process has ended or been released.
void supervisor_run(struct tracker *tracker);
// Starts supervising the command, or the process to attach to. Reports a failure and returns false.
bool supervisor_start(struct tracker *tracker);

struct process *tree_add_process(struct tracker *tracker, pid_t pid);
struct thread *tree_add_thread(struct tracker *tracker, struct process *process, pid_t tid);
// From here on the thread's calls are recorded.
void tree_record_thread(struct tracker *tracker, struct thread *thread);
// Each of these starts recording a process, and places its probes.
void tree_forked(struct tracker *tracker, struct process *child, const struct process *parent,
		 bool shares_memory);
void tree_executed(struct tracker *tracker, struct thread *thread, const struct rusage *usage);
void tree_attached(struct tracker *tracker, struct process *process);
void tree_thread_exiting(struct tracker *tracker, struct thread *thread, bool alone);
// With its last thread goes the process. `usage` is NULL if the thread was only let go.
void tree_remove_thread(struct tracker *tracker, struct thread *thread, int wait_status,
			const struct rusage *usage);
// Stops recording the process; the supervisor lets each thread go at its next stop. `reason` tells
// the user why, or is NULL at the end of the recording.
void tree_release(struct tracker *tracker, struct process *process, const char *reason);
void tree_mark_unseen(struct tracker *tracker, struct process *process, const char *reason);

// The command most likely uses memtrack's own C library. Between these two calls another thread
// gets that file ready, and no code file may be touched.
void probing_begin_planning(struct tracker *tracker);
void probing_end_planning(struct tracker *tracker);
// Attaches to the allocators among the process's mappings that it has no links for yet.
void probing_update(struct tracker *tracker, struct process *process);
// The same, after reading the mappings anew, for every process that shares them.
void probing_refresh(struct tracker *tracker, struct thread *thread);
// Moves the process's links to another of its threads.
void probing_reanchor(struct tracker *tracker, struct process *process, pid_t anchor);
void probing_stop(struct tracker *tracker, struct process *process);
struct layout *layout_share(struct layout *layout);
void layout_release(struct tracker *tracker, struct layout *layout);
uint64_t layout_id(const struct layout *layout);

// Reads everything that is in the ring.
void decode_ring(struct tracker *tracker);
void decode_forget_thread(struct tracker *tracker, struct thread *thread);
