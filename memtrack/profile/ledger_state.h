// What the ledger's files share:
//
//   ledger.c            blocks, mappings and samples: the loop over events
//   ledger_processes.c  forks, execs, exits, threads and RSS
//   ledger_time.c       the window, the trails, and reading the ledger
//   ledger_lives.c      each process's stacks over time, by which growth is judged
//   ledger_habits.c     each stack's lifetimes and processes
//   ledger_estimates.c  weights and variances in a sampled trace
//   ledger_regions.c    each region's own figures
//   ledger_holders.c    the scans for holders, and the choice among them
//   ledger_own_peaks.c  each stack's share of its own process's and thread's peaks
//   ledger_history.c    the summary that begins a file of a rotated recording
//   ledger_steps.c      the share of a summary's steps that is in the window
//   ledger_marks.c      what a summary says of its peaks and their errors
//   ledger_kills.c      kills for memory
//   ledger_findings.c   leak scans, resident pages and failed calls
//   ledger_listener.c   telling an export of each change
#pragma once

#include "profile/blocks.h"
#include "profile/highest.h"
#include "profile/ledger.h"
#include "profile/ledger_lives.h"
#include "profile/mappings.h"
#include "profile/selection.h"
#include "trace/peak_bias.h"
#include "trace/probation.h"

// Keeps a rare case out of the loop over events.
#define COLD __attribute__((noinline, cold))

enum {
	NOT_SELECTED = (1 << BLOCK_SITE_BITS) - 1, // in place of a site
};

enum window_phase {
	BEFORE_WINDOW,
	IN_WINDOW,
	AFTER_WINDOW, // events are still read, to learn which blocks leak
};

// A site's live bytes, and its share of the peak. Copying every site at each new peak would be
// quadratic, so peaks are numbered, and a site saves its bytes when it first changes after one.
struct gauge {
	uint64_t live, at_peak, peak_number;
};

// The running state of one entry of profile->stacks.
struct site {
	struct gauge heap;
	uint64_t blocks, count, allocated;
	wide moments; // the sum of the times of its frees, less that of its allocations
	struct site_in_life in_life;
	bool truncated;
};

// The rest of it, which is apart so that what each allocation touches is small.
struct site_extra {
	uint32_t suppression;
	uint32_t last_remnant; // an index, which may be out of date
	struct gauge mapped;
	uint64_t peak_number; // for which its habits have `at_peak`
	bool is_shared;       // another process held blocks of it when its latest took over
};

// The same for the variances of a sampled trace.
struct site_estimate {
	double live, at_peak, growth;
	double rough_live, rough_growth; // what a summary's long steps add at the window's edges
	double carry; // what rounding has added to its count of allocations so far
	uint64_t peak_number;
};

// What such a trace keeps of each block.
struct sample {
	uint32_t interval; // 0 for an exact block
	uint16_t coins;    // for the peak's bias
	bool is_on_probation;
};

struct address_space {
	struct block_table blocks;
	struct mappings mappings;
	uint32_t users;
	bool has_earlier_blocks; // from before memtrack attached
	bool has_inherited_blocks;
};

struct process_state {
	struct address_space *space; // NULL once it has ended
	uint64_t live, mapped;
	struct readings *readings;         // of resident pages, or NULL
	struct holder_scans *holder_scans; // or NULL
	struct open_life *life;            // or NULL
	struct map history;                // a site + 1 -> struct held_history
	struct map undecided;            // likewise, to the live bytes that the filter cannot judge
	struct trace_pressure *pressure; // while it is close to its limit; or NULL
	// With a leak check: the blocks that it held at its exit, and that a child may yet lose.
	struct block_table bequest;
	uint64_t last_life_end_ns;
	uint64_t marked_peak; // by the summary that is being read, or 0
	bool selected, has_forked;
};

struct thread_state {
	uint32_t process;
	uint32_t last_block; // its latest allocation, if that was selected and in the window
	bool has_replaced;   // an older block of that one's stack has since been freed
	uint64_t last_pause; // the number of pauses before that
	uint64_t live, live_at_start, held_at_exit;
};

// What a site held in a process that has just exited.
struct remnant {
	uint32_t site;
	uint64_t time_ns, bytes, blocks;
	double variance, growth_variance; // what they were with these blocks, less what they are
};

struct birth {
	uint64_t time_ns, number;
};

// How far the steps that an edge of the window cuts may put the live bytes of all sites off. Errors
// of opposite signs must not cancel out, since each is only a guess.
struct edge_error {
	double too_low, too_high;
};

struct cut_errors {
	struct edge_error at_start, at_end;
	double allocated, count;
};

struct ledger {
	struct profile *profile;
	struct selection selection;
	block_listener *listener;
	void *listener_context;

	VEC(uint32_t) site_of_stack;
	struct map site_of_thread;           // with `splits_threads`: by shared site and thread
	VEC(struct site) sites;              // beside profile->stacks
	VEC(struct site_extra) extras;       // likewise
	VEC(struct site_estimate) estimates; // likewise, in a sampled trace
	VEC(struct process_state) processes; // beside profile->processes
	VEC(struct thread_state) threads;    // beside profile->threads
	struct block_pool pool;
	struct highest rss;     // by process
	uint64_t tree_peak_rss; // the highest figure that is of no process in particular
	struct map process_of_pid, thread_of_id, failure_of_stack;
	uint64_t heap_peaks, mapped_peaks, pauses;
	bool is_resizing; // the block being freed is the old one of a realloc
	uint64_t sample_bytes;
	bool has_estimates;
	size_t running_processes;
	bool picks_blocks; // the filter does, or it splits threads

	enum window_phase phase;
	uint64_t now_ns;
	uint64_t next_tick_ns;    // the time at which the timeline or the phase next moves on
	struct trail_book trails; // with `splits_threads`: a cursor for each site
	uint32_t lives_begun;
	size_t kept_points;           // in profile->lives
	VEC(struct remnant) remnants; // oldest first
	uint64_t last_exit_ns;

	bool is_past_peak; // a summary is being read, and has marked where the heap was highest
	// With `forgets_ended`.
	VEC(uint32_t) ended; // processes, oldest first, whose entries may be used again
	struct map text_by_hash;

	struct peak_bias peak_bias; // in a sampled trace
	VEC(struct sample) samples; // likewise, beside the pool's blocks
	double peak_covariance;     // what the bias adds to the total's variance beyond the sites'
	struct cut_errors cuts;
	struct probation probation;
	uint64_t peak_with_held; // what the peak would be without probation

	VEC(region_set) region_sets; // beside the pool's blocks, once a region has started

	struct age_verdicts *ages;
	VEC(struct birth) births; // beside the pool's blocks, while ages are being found
	uint64_t allocations;     // of any kind, with a filter by age

	// The last event's thread, which is nearly always the next one's.
	struct {
		bool valid;
		uint32_t pid, tid, thread, process;
		struct address_space *space;
	} last;
};

static inline void gauge_move(struct gauge *gauge, uint64_t peak_number, uint64_t change)
{
	if (gauge->peak_number != peak_number) {
		gauge->peak_number = peak_number;
		gauge->at_peak = gauge->live;
	}
	gauge->live += change;
}

// What a block stands for: itself in an exact trace.
struct estimate {
	uint64_t bytes, count;
	double variance;    // of the bytes
	uint64_t held_back; // more bytes that it was allocated with, but that are not live yet
};

// The blocks of a site that a summary does not list.
struct held_history {
	struct estimate all;
	uint64_t step_bytes, step_blocks; // after the last step, even if that came after the window
	double step_variance;             // likewise
	double replaced_variance;      // of the earlier samples that the window may have replaced
	uint64_t bytes_before_window;  // as far as they may still be live
	double variance_before_window; // likewise
	uint32_t thread;
};

// ledger.c
// The changes are in two's complement.
void ledger_move_live(struct ledger *ledger, uint32_t site, uint32_t thread, uint64_t bytes,
		      uint64_t blocks, bool allocated);
// After live bytes have risen.
void ledger_raise_peaks(struct ledger *ledger, uint32_t thread);
// The site of a stack whatever the thread, or NOT_SELECTED. `fn` is the allocator's name.
uint32_t ledger_site(struct ledger *ledger, uint32_t stack, uint32_t fn);
// With `splits_threads`: one thread's own site for the same stack.
uint32_t ledger_split_site(struct ledger *ledger, uint32_t shared, uint32_t thread);
void ledger_empty_space(struct ledger *ledger, struct address_space *space, bool blocks_leak);

// ledger_habits.c
// For an allocation in another process than the site's last.
void ledger_note_process(struct ledger *ledger, uint32_t site, uint32_t process);
void ledger_restart_habits(struct ledger *ledger, uint64_t start_ns);
void ledger_read_habits(struct ledger *ledger);

// ledger_processes.c
// The latest process to have the pid, whether or not it has ended.
uint32_t ledger_find_process(const struct ledger *ledger, uint32_t pid);
uint32_t ledger_thread_in(struct ledger *ledger, uint32_t process, uint32_t tid);
uint32_t ledger_find_thread(struct ledger *ledger, const struct trace_event *event);
bool ledger_apply_process_event(struct ledger *ledger, const struct trace_event *event);
void ledger_end_processes(struct ledger *ledger);
// Adds up the threads' costs for each process, and the processes' totals.
void ledger_sum_processes(struct ledger *ledger);
const char *ledger_keep_text(struct ledger *ledger, const char *text, size_t size);

// ledger_time.c
uint64_t ledger_window_start(const struct profile *profile);
uint64_t ledger_window_end(const struct profile *profile);
void ledger_start_time(struct ledger *ledger);
void ledger_tick(struct ledger *ledger, uint64_t time_ns);
void ledger_close_window(struct ledger *ledger);
void ledger_note_exit(struct ledger *ledger);
void ledger_note_remnant(struct ledger *ledger, const struct block *block,
			 struct estimate estimate);
bool ledger_has_wanted_age(struct ledger *ledger);
void ledger_note_birth(struct ledger *ledger, uint32_t block);
void ledger_note_death(struct ledger *ledger, uint32_t block);

// ledger_estimates.c
static inline struct sample *ledger_sample(const struct ledger *ledger, const struct block *block)
{
	return &ledger->samples.items[block_index(&ledger->pool, block)];
}

struct estimate ledger_estimate(const struct ledger *ledger, const struct block *block);
// These also keep the variances. The first decides how the block's weight is rounded.
struct estimate ledger_estimate_new(struct ledger *ledger, struct block *block, uint32_t interval);
struct estimate ledger_estimate_gone(struct ledger *ledger, const struct block *block);
// Makes the bytes that were held back live.
void ledger_end_probation(struct ledger *ledger, struct held_sample ended);
// Does so now for the blocks of one address space, or with NULL for all.
void ledger_end_probations(struct ledger *ledger, const struct address_space *space);
// `earlier_gone` is the part of a fall that is of blocks from before the window.
void ledger_move_variance(struct ledger *ledger, uint32_t index, double change,
			  double earlier_gone);
// Also after the window has closed.
void ledger_add_roughness(struct ledger *ledger, uint32_t index, double live, double growth);
void ledger_read_variances(struct ledger *ledger);
void ledger_sum_variances(struct ledger *ledger);

// ledger_regions.c
// A selected block becomes live, or stops being so.
void ledger_enter_regions(struct ledger *ledger, const struct block *block,
			  struct estimate estimate);
void ledger_leave_regions(struct ledger *ledger, const struct block *block,
			  struct estimate estimate);
void ledger_raise_regions(struct ledger *ledger, const struct block *block, uint64_t bytes);
// Without a block, it charges the regions that are open.
void ledger_charge_regions(struct ledger *ledger, const struct block *block, enum metric metric,
			   uint64_t amount, double variance);
void ledger_end_tests(struct ledger *ledger, const struct trace_event *event);
void ledger_restart_region_peaks(struct ledger *ledger);

// ledger_history.c
bool ledger_apply_history(struct ledger *ledger, uint32_t process, const struct trace_event *event);
void ledger_empty_history(struct ledger *ledger, uint32_t process, bool blocks_leak);

// ledger_steps.c
double ledger_share_in_window(const struct ledger *ledger, const struct trace_event *event);
void ledger_count_step(struct ledger *ledger, uint32_t site, struct held_history *held,
		       const struct trace_event *event);

// ledger_marks.c
void ledger_apply_summary_mark(struct ledger *ledger, const struct trace_event *event);
void ledger_apply_uncertainty(struct ledger *ledger, const struct trace_event *event);

// ledger_listener.c
// For a ledger with a listener, and a block of the window.
void ledger_tell_change(struct ledger *ledger, const struct block *block, struct estimate estimate,
			bool allocated);
// The same as a block's probation ends.
void ledger_tell_release(struct ledger *ledger, const struct block *block,
			 struct estimate estimate);

// ledger_kills.c
void ledger_apply_pressure(struct ledger *ledger, uint32_t process,
			   const struct trace_event *event);
// At the end of a trace whose recorder has died.
void ledger_presume_kills(struct ledger *ledger);

// ledger_holders.c
void ledger_apply_holders(struct ledger *ledger, uint32_t index, const struct trace_event *event);
void ledger_finish_holders(struct ledger *ledger);

// ledger_own_peaks.c
// Call it for each change in a site, and when the window closes.
void ledger_save_own_peaks(struct ledger *ledger, uint32_t site);

// ledger_findings.c
void ledger_count_leak(struct ledger *ledger, const struct block *block, struct estimate estimate);
// Keeps a block that was live at its process's exit, if a child may still lose it.
void ledger_bequeath(struct ledger *ledger, struct block block);
bool ledger_count_failure(struct ledger *ledger, uint32_t process, const struct trace_event *event);
void ledger_apply_finding(struct ledger *ledger, uint32_t index, const struct trace_event *event);
// How far a moment is from --at, or from the window.
uint64_t ledger_window_distance(const struct profile *profile, uint64_t time_ns);
void ledger_finish_findings(struct ledger *ledger);
