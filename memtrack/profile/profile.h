// A profile holds the totals of a trace, by stack, process and thread. Every view is made from it,
// except the exports that list single events.
#pragma once

#include "profile/habits.h"
#include "profile/holders.h"
#include "profile/life.h"
#include "profile/metric.h"
#include "profile/regions.h"
#include "profile/window.h"
#include "trace/reader.h"

// Which allocations, mappings and samples count. The rest are treated as if they had not
// happened, so the peak is that of the selection. Zero and NULL select everything.
struct filter {
	uint32_t pid, tid;
	const char *process;  // the base name of argv[0]
	const char *module;   // the path, base name or base name up to a dot, of any frame
	const char *function; // part of the name of any frame
	const char *region;
	uint64_t min_size, max_size;
	uint64_t min_age_ns, max_age_ns; // when a block is freed, or else when the window ends
	const struct suppressions *suppressions;
	struct window_request times;

	// These change how the selection is broken down, and no total.
	const struct fold_rules *fold_rules;
	const struct debug_search *debug_search; // for the names that the trace lacks
	bool splits_threads; // gives each thread its own entry in `stacks`, with a trail
	bool wants_events;   // all that a folder still has, and not only their totals
	bool forgets_ended;  // for a live view: ended processes and threads leave only their totals
	bool keeps_lives;    // which growing_find needs
};

static inline bool filter_has_ages(const struct filter *filter)
{
	return filter->min_age_ns || filter->max_age_ns;
}

// Whether it chooses among the blocks that one stack allocates in one process.
static inline bool filter_picks_blocks(const struct filter *filter)
{
	return filter->tid || filter->region || filter->min_size || filter->max_size ||
	       filter_has_ages(filter);
}

// Whether it leaves out any of the blocks of a process that it selects.
static inline bool filter_narrows_processes(const struct filter *filter)
{
	return filter_picks_blocks(filter) || filter->module || filter->function;
}

struct totals {
	struct costs costs;
	uint64_t frees, leaked_allocations, unreachable_allocations;
	uint64_t earlier_frees; // of blocks from before memtrack attached
	uint64_t failed_allocations;
	uint64_t suppressed_bytes, suppressed_allocations;
	uint64_t mappings, mapped_bytes;
	uint64_t peak_rss_bytes;   // of any one process
	bool peak_rss_is_at_least; // a brief spike may have been higher
	uint64_t user_ns, system_ns;
};

// A process's resident memory at one moment, and its heap then.
struct rss_reading {
	uint64_t anon, file, shared, heap;
};

// What is known of one process's resident memory.
struct process_rss {
	struct rss_reading highest;     // among the events of --rss
	struct rss_reading first, last; // of any kind; the last is not after the window
	bool last_is_stale;             // the process has changed too much since
	uint64_t highest_anon;
	uint64_t most_blocks; // at least as many as it ever had live
};

#define NO_THREAD UINT32_MAX

struct process {
	uint32_t pid;
	uint32_t parent;   // an index, or NO_PROCESS
	const char *argv;  // of its last exec, or its parent's; each argument ends with a NUL
	const char *title; // what it has since made of that, in the same form; or NULL
	uint32_t argv_size, title_size;
	const char *source;      // the engine that last recorded it, or NULL for the trace's own
	const char *unseen;      // why its allocations could not be seen, or NULL
	const char *partly_seen; // why some could not, or NULL
	const char *unscanned;   // why a leak check has no result for it, or NULL
	const char *holders_problem; // why it has no scan for holders near its peak, or NULL
	uint64_t start_ns, end_ns;
	bool exited, scanned, has_execed;
	bool was_killed_for_memory;
	bool attached; // it ran before the recording began
	bool listed;   // the filter selected it at some time
	int status, signal;
	struct totals totals;
	struct process_rss *rss; // NULL if it never allocated and has no reading
};

// A block counts towards the thread that allocated it, whichever frees it.
struct thread_costs {
	uint32_t process, tid;
	const char *name;   // or NULL
	bool shares_stacks; // with `splits_threads`: there was no room for all of its own entries
	uint64_t frees;
	struct costs costs;
};

static inline bool thread_is_active(const struct thread_costs *thread)
{
	const uint64_t *costs = thread->costs.of;

	return costs[METRIC_COUNT] || costs[METRIC_PEAK] || costs[METRIC_SAMPLES];
}

struct stack_costs {
	struct costs costs;
	uint32_t stack;
	uint32_t thread; // with `splits_threads`; otherwise NO_THREAD
	bool suppressed;
	uint64_t live_blocks;     // that hold METRIC_LIVE
	double misplaced_byte_ns; // its part of the profile's
	struct trail trail;       // has points only with `splits_threads`
};

// What a stack held when a peak was first reached.
struct peak_share {
	uint64_t peak, bytes;
	double variance;
};

// One thread's stack at the peaks of its own process's heap, its thread's, and its process's
// mappings.
struct own_peaks {
	struct peak_share process, thread, mapped;
	double live_variance;
};

// The calls at one stack that got no memory.
struct failure {
	uint32_t stack, fn, pid;
	uint64_t calls, largest_size, last_ns;
};

// A process that was killed for memory, and its heap at that moment.
struct memory_kill {
	uint32_t process;
	uint64_t time_ns, heap_bytes;
	double heap_variance;
	struct trace_pressure pressure;
	VEC(struct stack_at_kill {
		uint32_t stack;
		uint64_t bytes;
	})
	stacks; // `stack` is an index
};

// The chosen readings of resident pages, summed over the processes that ran at the time.
struct residency {
	uint64_t time_ns, rss;
	uint64_t parts[TRACE_RSS_PARTS];
	size_t process_count; // 0 without a reading
	uint32_t largest_pid;
};

// Class N holds the sizes above 2^(N-1), up to 2^N. The first class used also holds all below it.
enum {
	FIRST_SIZE_CLASS = 4,
	SIZE_CLASSES = 65
};

struct size_class {
	uint64_t allocations, bytes;
	double allocations_variance, bytes_variance;
};

static inline int size_class_of(uint64_t size)
{
	return 64 - __builtin_clzll(MAX(size, 1 << FIRST_SIZE_CLASS) - 1);
}

static inline uint64_t size_class_limit(int class)
{
	return class < 64 ? 1ULL << class : UINT64_MAX;
}

struct suppression_hits {
	const char *pattern;
	uint64_t allocations, bytes;
};

struct profile {
	const char *path;
	const struct filter *filter;
	const struct trace_info *info;
	const struct trace_names *names;          // folded, if the filter asks for that
	const struct trace_names *recorded_names; // with the same ids, and never folded
	const struct trace_outcome *outcome;
	struct window window;

	struct totals totals;
	struct variances variances;
	uint64_t peak_ns;           // when the heap first reached its peak
	uint64_t live_ns;           // the moment that METRIC_LIVE describes
	uint64_t regrown_bytes;     // the part of METRIC_ALLOCATED that a realloc only carried over
	uint64_t thinnest_interval; // the longest at which a thread that fell behind sampled, or 0
	uint64_t truncated_calls;   // allocations or samples whose stacks stop short
	bool thread_seen;           // filter->tid had an event
	VEC(struct stack_costs) stacks;
	VEC(struct habits) habits;             // beside `stacks`
	VEC(struct variances) stack_variances; // beside `stacks`, if it has estimates
	VEC(struct own_peaks) own_peaks;       // beside `stacks`, with `splits_threads`
	VEC(struct process) processes;         // parents before their children
	VEC(struct thread_costs) threads;
	VEC(struct suppression_hits) suppressed;
	VEC(struct failure) failures;
	// A summary adds up some blocks that the filter would have to judge one by one.
	bool has_undecided_blocks;
	uint64_t undecided_live_bytes;
	VEC(struct memory_kill) kills; // in order of time
	// Before this, most blocks are known only by their stacks' totals; or 0.
	uint64_t summary_end_ns;
	// For the steps that the window's edges cut: the bytes that may be shown at the wrong time,
	// times the length of their step.
	double misplaced_byte_ns;
	bool summary_has_peak; // it marks the peak of what is selected
	struct size_class sizes[SIZE_CLASSES];
	struct timeline timeline;          // of the window
	VEC(struct life) lives;            // with `keeps_lives`, in no order
	size_t short_lives, dropped_lives; // not among them: too short, or for lack of room
	struct residency residency;
	struct holders holders;
	struct regions regions;
	VEC(char *) owned_text;
};

// Whether any of the window is in a summary.
static inline bool profile_reads_summary(const struct profile *profile)
{
	return profile->summary_end_ns > profile->info->start_ns + profile->window.from_ns;
}

static inline bool profile_is_sampled(const struct profile *profile)
{
	return profile->info->sample_bytes;
}

// It is sampled, or Python's small objects are.
static inline bool profile_has_estimates(const struct profile *profile)
{
	return trace_has_weights(profile->info);
}

static inline bool profile_is_attached(const struct profile *profile)
{
	return profile->info->flags & TRACE_ATTACHED;
}

// The time from the start of the recording.
static inline uint64_t profile_elapsed(const struct profile *profile, uint64_t time_ns)
{
	return excess_over(time_ns, profile->info->start_ns);
}

static inline bool profile_is_complete(const struct profile *profile)
{
	return !profile->outcome->incomplete[0];
}

static inline uint64_t rss_total(const struct rss_reading *rss)
{
	return rss->anon + rss->file + rss->shared;
}

// A profile of the same trace and filter, in which nothing has happened.
static inline struct profile profile_emptied(const struct profile *profile)
{
	return (struct profile){profile->path,
				profile->filter,
				profile->info,
				profile->names,
				profile->recorded_names,
				.outcome = profile->outcome,
				.window = profile->window};
}

bool profile_has(const struct profile *profile, enum metric metric);
// Whether the metric was recorded, but sampling leaves it no more than a guess.
bool profile_withholds(const struct profile *profile, enum metric metric);
// The variance to show for a figure. Any total may lack samples, and so does a figure of zero.
double profile_stated_variance(const struct profile *profile, enum metric metric, double variance,
			       bool may_lack_samples);
// Whether a summary's long steps blur the window more than sampling does.
bool profile_is_blurred(const struct profile *profile);
// Logs how to record the metric when the trace lacks it.
bool profile_require(const struct profile *profile, enum metric metric);
enum metric profile_default_metric(const struct profile *profile);
// Of the selected region if there is one, else of the window.
uint64_t profile_wall_ns(const struct profile *profile);
// The recorded command, or an empty process when the trace has no events.
const struct process *profile_command(const struct profile *profile);
size_t profile_listed_processes(const struct profile *profile);
// The first selected process that a leak check has no result for, or NULL.
const struct process *profile_unscanned(const struct profile *profile);
// The first selected process with allocations that were not seen, or NULL.
const struct process *profile_unseen(const struct profile *profile);
// Whether any selected process outlived the recording.
bool profile_still_runs(const struct profile *profile);
// Whether any process allocated in more than one thread.
bool profile_is_threaded(const struct profile *profile);
void profile_free(struct profile *profile);
