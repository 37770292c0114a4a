// The inside of a recording. Only files in record/ include this.
#pragma once

#include "record/blind_spots.h"
#include "record/launch.h"
#include "record/lifecycle.h"
#include "record/processes.h"
#include "record/signals.h"

enum {
	MOST_ENDED_THREADS = 256 // of one process, that are remembered
};

// A descriptor that is served while the recording waits.
struct recording_service {
	int fd;
	void (*serve)(void *context);
	void *context;
};

struct lifecycle {
	int command_status; // as an exit status
	uint64_t command_ended_ns;
	bool adopts_orphans, told_of_stragglers;
	struct map strangers; // children that memtrack had before the command started
	pid_t last_straggler; // a child that was still running at the last look

	bool saw_allocator;
	unsigned int unseen_count;
	uint64_t lost;
	VEC(const char *) loss_causes; // those that the user has been told
};

struct process_table {
	struct map by_pid;
	VEC(struct live_process *) rows;
	tid_list maybe_unused;
	size_t counts[PROCESS_PARTS], markers;
};

// See descriptions.c.
struct descriptions {
	uint64_t refreshed_ns, refresh_cost_ns;
};

// See footprints.c.
struct footprints {
	bool are_wanted; // or else only their peaks are
	uint64_t (*measure_shared)(void *engine, pid_t pid);
	void *engine;
	uint64_t kernels_peak; // the highest of any process so far
	uint64_t refreshed_ns, refresh_cost_ns;
};

// See pressure.c.
struct pressures {
	struct memory_group *machine; // NULL until a process has a group
	VEC(struct memory_group *) groups;
	uint64_t claimed_kills;
	uint64_t refreshed_ns, refresh_cost_ns;
};

// See own_frees.c.
struct own_frees {
	struct map blocks;
};

struct recording {
	const struct record_options *options;
	struct user user;
	struct launch launch; // unless attaching
	struct signals signals;
	struct lifecycle lifecycle;
	struct process_table processes;
	struct descriptions descriptions;
	struct footprints footprints;
	struct pressures pressures;
	struct own_frees own_frees;
	struct blind_spots blind_spots;
	int output;
	bool created_output;

	struct trace_writer *writer; // NULL until it has begun
	struct code_files files;
	struct stacks stacks;
	struct walk walk;
	struct order order;
	VEC(struct recording_service) services;
	VEC(uint32_t) function_ids;
	struct map aligning_ids; // the keys are those of them with TRAIT_ALIGNS

	VEC(const struct source *) sources;
	struct library_source *library; // while the sources run, if it is one of them
	const char *engine;             // as the trace's header has it
	uint32_t added_flags;
	struct recording_observer observer;
	bool paused;
	int open_regions;

	bool failed, is_full;
	int write_error;
	uint64_t start_ns, flushed_ns, ended_ns;
};

// Its output is a device or a descriptor, which nobody could report on afterwards.
bool recording_is_nameless(const struct recording *recording);
// Says once that the command has ended and others of its tree have not.
void lifecycle_mention_stragglers(struct recording *recording, uint64_t now_ns);
void lifecycle_free(struct lifecycle *lifecycle);

// Frees the rows that nothing needs any more.
void processes_sweep(struct process_table *table);
void processes_free(struct process_table *table);

// Keeps what the trace has been told of a process in step with a fork, exec or exit.
void descriptions_note(struct recording *recording, const struct trace_event *event);
// Looks for new titles and thread names, if that is due.
void descriptions_refresh(struct recording *recording, uint64_t now_ns);
void descriptions_forget(struct recording *recording, pid_t pid);

// The same for resident memory.
void footprints_note(struct recording *recording, const struct trace_event *event);
// Marks a usage event whose peak may be too low.
void footprints_qualify(const struct recording *recording, struct trace_event *usage);
void footprints_refresh(struct recording *recording, uint64_t now_ns);
void footprints_forget(struct recording *recording, pid_t pid);
// Takes a reading, and writes it as a TRACE_RSS or a TRACE_FOOTPRINT.
void footprint_record(struct recording *recording, enum trace_event_type type, pid_t pid,
		      pid_t tid);

// The same for kills for memory.
void pressure_note(struct recording *recording, const struct trace_event *event);
void pressure_refresh(struct recording *recording, uint64_t now_ns);
// Just before the exit event. Reports a kill for memory, if it was one.
void pressure_judge_end(struct recording *recording, pid_t pid, int wait_status, uint64_t time_ns);
void pressure_forget(struct recording *recording, pid_t pid);
void pressure_free(struct recording *recording);

// Takes note of an event, and returns whether it is an allocator's free of its own records.
bool own_frees_note(struct recording *recording, const struct space *space,
		    const struct trace_event *event);

// See heaps.c. The first takes each event before it is written.
void heaps_note(const struct space *space, const struct trace_event *event);
void heaps_begin_move(const struct space *space, const struct move *move,
		      const struct trace_event *release);
void heaps_forget_ended_threads(struct heaps *heaps, const tid_list *running);
// `event` is NULL if the call failed.
void heaps_end_move(const struct space *space, const struct move *move,
		    const struct trace_event *event);
