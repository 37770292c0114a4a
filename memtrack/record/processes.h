// The one table of a recording's processes and their address spaces.
//
// Sources tell it of births, execs and deaths, and it writes those events. Whoever needs more for
// each process keeps that as a part of the process's row. A row stays while its process runs or
// it has a part, and is only freed between rounds, so rows may come and go during a walk.
#pragma once

#include "record/recording.h"

enum process_part {
	PART_DESCRIPTION,
	PART_FOOTPRINT,
	PART_PRESSURE,
	PART_BLIND_SPOTS,
	PART_INSPECTION,
	PART_PRELOAD,
	PART_UPROBES,
	PART_CPU,
	PROCESS_PARTS,
};

struct live_process {
	pid_t pid;
	// NULL unless the trace has the process as running. Processes share one after vfork.
	struct space *space;
	void *parts[PROCESS_PARTS];
	const char *source; // of its heap events; NULL for the engine that the trace's header names
	bool is_traced;     // the tracer reports its births, execs and death, and not the library
	size_t place;       // in the table's list

	// Of its present program.
	bool is_forked;        // it has started none since its birth
	bool is_marker;        // it is `memtrack region`
	bool lacks_library;    // it could not load memtrack's, which may yet be put into it
	bool is_unseen;        // it has been marked so
	VEC(uint64_t) caveats; // stand for the reasons for which it has been marked as partly seen
};

enum {
	WAIT_STATUS_UNKNOWN = -1
};

// NULL if it has no row.
struct live_process *process_find(const struct recording *recording, pid_t pid);
struct live_process *process_find_or_add(struct recording *recording, pid_t pid);
// NULL if it has no row, or no such part.
void *process_part(const struct recording *recording, pid_t pid, enum process_part part);
// NULL takes the part away. The caller frees the one that was there.
void process_set_part(struct recording *recording, pid_t pid, enum process_part part, void *value);
size_t process_count_with(const struct recording *recording, enum process_part part);

struct live_process *process_next_with(const struct recording *recording, enum process_part part,
				       const struct live_process *previous);
#define process_for_each(name, recording, part)                                                    \
	for (struct live_process *name = NULL; ((name) = process_next_with(recording, part, name));)

// These write events, in which a time of 0 means now. They return the process's new address space,
// which is the parent's own with `shares_memory`, and else a copy of what is known of that.
struct space *process_forked(struct recording *recording, pid_t pid, pid_t parent,
			     bool shares_memory, uint64_t time_ns);
struct space *process_executed(struct recording *recording, pid_t pid, const char *arguments,
			       size_t size, uint64_t time_ns);
// The same with the arguments that /proc shows now, through a thread of the process.
struct space *process_found_running(struct recording *recording, pid_t pid, pid_t tid);
void process_exited(struct recording *recording, pid_t pid, int wait_status, uint64_t time_ns);
// For a process that is no longer followed, and so gets no exit event.
void process_let_go(struct recording *recording, pid_t pid);

const char *process_source(const struct recording *recording, const struct live_process *process);
// Writes an event if the source is another than before, or than the parent's.
void process_set_source(struct recording *recording, pid_t pid, const char *source);

// A process whose birth was missed is given one.
struct space *process_space(struct recording *recording, pid_t pid);
