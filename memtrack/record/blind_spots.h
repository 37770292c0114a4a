// Notices a process that allocates in ways that memtrack does not see, and marks it. There are two
// signs: its memory grows by far more than its recorded heap ever holds, or an allocator's inner
// function is called from outside every entry point.
//
// A table of every block would slow the recorder down, so the heap's size is estimated from blocks
// that are picked at random steps of bytes.
#pragma once

#include "record/recording.h"

struct watched_process {
	char name[16];
	uint64_t first_anon, most_anon;
	uint64_t allocated_bytes, next_pick; // a block is picked when the first passes the second
	struct map picked;                   // an address -> the bytes that it stands for
	uint64_t live_bytes, peak_bytes;
	bool bypasses_entry_points;
};

struct blind_spots {
	uint64_t sample_bytes;
	struct map processes; // a pid -> struct watched_process
	uint32_t last_pid;    // the one that was looked up last, or 0
	struct watched_process *last_process;
	struct map inner_functions; // the keys are their names' ids in the trace
	struct map threads_seen_inside;
};

// Takes each event before it is written.
void blind_spots_note(struct recording *recording, const struct space *space,
		      const struct trace_event *event);
// Reads how much memory the process has now.
void blind_spots_refresh(struct recording *recording, pid_t pid);
// Judges the processes that still run, and frees the state.
void blind_spots_finish(struct recording *recording);

void blind_spots_pick(struct watched_process *process, uint64_t address, uint64_t bytes);
void blind_spots_unpick(struct watched_process *process, struct map_slot *slot);

// All that blind_spots_note() does for an ordinary allocation, realloc or free.
static inline void blind_spots_count(struct blind_spots *state, const struct trace_event *event)
{
	if (TAKE(state->last_pid, event->pid) != event->pid)
		state->last_process = map_pointer(&state->processes, event->pid);

	struct watched_process *process = state->last_process;

	if (!process)
		return;
	if (event->type != TRACE_ALLOC) {
		struct map_slot *slot =
			map_find(&process->picked,
				 event->type == TRACE_FREE ? event->addr : event->old_addr);

		if (slot)
			blind_spots_unpick(process, slot);
	}
	if (event->type == TRACE_FREE)
		return;

	// A sampled block stands for at most its own size and one interval.
	uint64_t bytes = event->size + (event->sample_bytes ?: state->sample_bytes);

	if ((process->allocated_bytes += bytes) > process->next_pick)
		blind_spots_pick(process, event->addr, bytes);
}
