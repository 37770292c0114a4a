// All that a rotated recording remembers, in bounded room. Each file begins with a summary of it.
//
// It has each live block. A block that goes is added to the history of its site, which is one
// stack in one process. That history is a list of changes, in steps of time that grow with the
// process's age. At any moment, a site held what its history says, plus those of today's live
// blocks that had been allocated by then.
//
//   digest.c         takes events
//   digest_heaps.c   follows the live bytes and their peaks
//   digest_limits.c  keeps the history within a budget
//   summary.c        writes it all as events
#pragma once

#include "record/watch/definitions.h"
#include "trace/peak_bias.h"
#include "trace/probation.h"

enum {
	// The processes that ended long ago are added up, by program, under ids from here on. No
	// real process has one so high.
	FIRST_GROUP_PID = 1 << 23,
};

// Estimates, as the reader makes them.
struct holding {
	int64_t bytes;
	double blocks, variance;
};

// Each block is in two heaps.
enum heap_scope {
	OF_ALL,
	OF_PROCESS,
	HEAP_SCOPES
};

struct digest_heap {
	int64_t live, peak;
	uint64_t peak_ns, peak_number;     // the latter is 0 until there is a peak
	int64_t held_back, peak_with_held; // see probation.h
	uint64_t thinnest_interval;
	struct peak_bias bias;
};

// What happened at a site during one step.
struct period {
	uint64_t end_ns;            // of the step
	uint64_t first_ns, last_ns; // of what happened
	double moment; // the sum of each change in bytes, times its time from the start
	struct holding change, allocated;
	double blocks_variance; // of `allocated`
	uint64_t samples;
};

struct digest_site {
	struct digest_process *process;
	uint32_t stack;
	uint8_t coarseness; // its steps are 2 to this power times as long as its process's
	VEC(struct period) periods;
	struct holding held;                 // the sum of their changes
	struct holding at_peak[HEAP_SCOPES]; // what the history held then
	uint64_t peaks_noted;                // those with higher numbers are not in `at_peak` yet
	struct holding leaked;               // by the members of a group
	uint64_t smallest, largest;          // of its blocks
	size_t block_count;                  // live ones, listed or not
	int64_t listed_bytes;

	double importance;         // for digest_limits.c
	struct digest_site *heir;  // likewise
	struct holding shown;      // for summary.c
	size_t next_frame, frames; // likewise
};

struct digest_block {
	struct digest_site *site;
	uint64_t size, time_ns;
	uint64_t peaks_before; // its allocation
	int64_t held_back;     // while it is on probation
	uint32_t tid, fn, interval;
	uint16_t coins; // for the peaks' bias
	bool is_listed; // or else there was no room for it, and it is in the history already
};

typedef VEC(struct trace_event) event_list;

struct digest_process {
	uint32_t pid, parent_pid;           // the latter is 0 unless it was forked
	uint32_t host_pid;                  // of the process whose memory it borrows, or 0
	uint64_t start_ns, exec_ns, end_ns; // the last two may be 0
	int status, signal;
	bool was_killed; // for memory
	struct trace_event program;
	event_list notes;        // its title, its threads' names, why it is unseen, and the like
	event_list readings;     // of its RSS
	struct map sites;        // by stack + 1
	struct map blocks;       // by address
	struct digest_heap heap; // since its last exec
};

struct digest {
	uint64_t start_ns, now_ns;
	uint32_t sample_bytes;
	uint32_t other_stack; // stands for those that there was no room for
	uint64_t lost_events;
	VEC(struct digest_process *) processes;
	struct map running; // by pid
	size_t period_count, site_count, listed_count;

	struct digest_heap heap;
	uint64_t peak_count; // in any heap
	struct probation probation;
	bool is_in_summary; // of an earlier file, which is being read back
};

// Makes the event's time no earlier than the last one's. If the event frees a block that is not
// listed, returns that block's site, whose history has changed; otherwise NULL.
const struct digest_site *digest_take(struct digest *digest, struct trace_event *event);
// The event that says what a site's history holds now. It points to `history`.
struct trace_event digest_history_event(const struct digest_site *site, struct holding held,
					uint64_t time_ns, struct trace_history *history);
// Moves every live block into the history.
void digest_unlist(struct digest *digest);
void digest_mark_stacks(const struct digest *digest, struct definitions *definitions);
void digest_free(struct digest *digest);

// Leaves about `budget` periods. With `spares_live`, the stacks of live blocks keep their names.
void digest_shrink(struct digest *digest, size_t budget, bool spares_live);
// Moves the sites of a process to the group of its program, as of `end_ns`.
void digest_join_group(struct digest *digest, struct digest_process *process, uint64_t end_ns,
		       bool blocks_leak);

// Writes to the definitions' present file. `end_ns` is no earlier than any event so far.
void digest_write_summary(struct digest *digest, struct definitions *definitions, uint64_t end_ns);

// What those files share.

static inline void holding_add(struct holding *sum, struct holding more, int sign)
{
	sum->bytes += sign * more.bytes;
	sum->blocks += sign * more.blocks;
	sum->variance += sign * more.variance;
}

static inline struct holding holding_negated(struct holding holding)
{
	return (struct holding){-holding.bytes, -holding.blocks, -holding.variance};
}

static inline bool digest_is_group(const struct digest_process *process)
{
	return process->pid >= FIRST_GROUP_PID;
}

// The latest moment of its life so far.
static inline uint64_t digest_last_ns(const struct digest *digest,
				      const struct digest_process *process)
{
	return process->end_ns ?: digest->now_ns;
}

#define for_each_scope(name) for (enum heap_scope name = 0; (name) < HEAP_SCOPES; (name)++)

static inline struct digest_heap *digest_heap(struct digest *digest, struct digest_process *process,
					      enum heap_scope scope)
{
	return scope == OF_ALL ? &digest->heap : &process->heap;
}

static inline void digest_note_sizes(struct digest_site *site, uint64_t smallest, uint64_t largest)
{
	site->smallest = MIN(site->smallest, smallest);
	site->largest = MAX(site->largest, largest);
}

// What probation holds back of a block.
static inline struct holding digest_held_back(const struct digest_block *block)
{
	return (struct holding){block->held_back,
				(double)block->held_back / (double)MAX(block->size, 1)};
}

// Without that.
struct holding digest_block_holding(const struct digest_block *block);
struct digest_process *digest_add_process(struct digest *digest, uint32_t pid, uint64_t start_ns);
void digest_set_program(struct digest_process *process, const char *argv, size_t size);
void digest_add_note(struct digest_process *process, const struct trace_event *event);
void digest_free_process(struct digest *digest, struct digest_process *process);
struct digest_site *digest_site(struct digest *digest, struct digest_process *process,
				uint32_t stack);
void digest_free_site(struct digest *digest, struct digest_site *site);
// A change at one time.
struct period digest_period_at(const struct digest *digest, uint64_t time_ns,
			       struct holding change);
// Adds it to the step that has its last time.
void digest_add_period(struct digest *digest, struct digest_site *site, struct period period);

// digest_heaps.c
// Brings its shares of the peaks up to date. Call this before `held` changes.
void digest_note_peaks(struct digest *digest, struct digest_site *site);
void digest_move_heaps(struct digest *digest, struct digest_process *process, int64_t bytes);
// A new block becomes live, but may be put on probation. Returns the bytes that are live.
int64_t digest_enter_heaps(struct digest *digest, struct digest_block *block);
// For a block that goes. Its bytes are the caller's to take away.
void digest_forget_sample(struct digest *digest, const struct digest_block *block);
// Ends those that are due by then.
void digest_end_probations(struct digest *digest, uint64_t time_ns);
// A summary's mark of a peak, or the uncertainty after it, as it is read back.
void digest_restore_peak(struct digest *digest, struct digest_heap *heap,
			 const struct trace_event *event);
