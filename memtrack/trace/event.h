// What a trace holds: events in their true order, and the names and stacks that they refer to.
#pragma once

#include <string.h>

#include "util/frame.h"

// Stacks form a tree: a node is a location under the node of its caller. There are two roots.
enum {
	TRACE_STACK_ROOT = 0, // above a thread's entry; on an event, "no stack was recorded"
	TRACE_STACK_CUT = 1,  // above the last frame of a stack that stops short
};

enum trace_event_type {
	TRACE_ALLOC,   // fn, addr, size, stack
	TRACE_FREE,    // fn, addr
	TRACE_REALLOC, // fn, addr, old_addr, size, stack
	TRACE_MMAP,    // fn, addr, size, stack
	TRACE_MUNMAP,  // fn, addr, size
	TRACE_SAMPLE,  // stack
	TRACE_RSS,     // rss
	TRACE_RMAP,    // rmap
	TRACE_FORK,    // fork; pid is the child
	TRACE_EXEC,   // argv; also a process's first event when it is the command or is attached to
	TRACE_EXIT,   // status, signal
	TRACE_USAGE,  // usage; before an exit or the end of the recording
	TRACE_REGION, // region
	TRACE_UNSEEN, // text: why this process's allocations cannot be seen, and what to do
	TRACE_LOST,   // lost: events (or samples) lost since the last such event
	TRACE_FAILED, // fn, size, stack: a call that got no memory. These are never sampled
	TRACE_THREAD_NAME, // text: the name of the thread `tid`
	TRACE_TITLE,       // argv: what /proc/PID/cmdline has become without an exec
	TRACE_PARTLY_SEEN, // text: which of this process's allocations are missing, and what to do
	TRACE_FOOTPRINT, // rss, read even without --rss: on attaching, now and then, and at the end

	// A leak scan is one TRACE_UNREACHABLE for each lost block, then TRACE_SCAN, before the
	// exit.
	TRACE_UNREACHABLE, // unreachable
	TRACE_SCAN,        // text: NULL or empty if the process was scanned, or else why it was not

	// A reading of resident pages is any number of the first two, then TRACE_READING. In a
	// sampled trace its figures are already estimates of the whole.
	TRACE_RESIDENT, // stack, resident
	TRACE_RSS_PART, // part
	TRACE_READING,  // size: the kernel's figure for the process's RSS

	// text: the engine that records the process's heap from here on. Without this event, that
	// is its parent's, or the one that the header names.
	TRACE_SOURCE,

	// A file of a rotated recording begins with a summary of all that came before it. That has
	// the live blocks as ordinary allocations, and these two in place of the others.
	TRACE_HISTORY, // stack, history
	TRACE_SUMMARY, // size: an enum trace_summary_mark

	TRACE_PRESSURE, // pressure; a kill comes just before the exit

	// A scan for holders is a tree of steps, in any number of the first three, and then
	// TRACE_HOLDER_SCAN. All have the time of the scan, but may be written much later.
	TRACE_HOLDER,      // the next step, from 1: holder.step is its parent, or 0 for a root; fn
			   // is the root's name or the blocks' type; stack ends at their line
	TRACE_HELD,        // stack, held
	TRACE_SHARED,      // holder: the step `other` also points to `blocks` blocks of `step`
	TRACE_HOLDER_SCAN, // holder_scan; fn: why the process was not scanned, or 0

	TRACE_UNCERTAINTY, // uncertainty; follows a summary's mark of a peak, and has its pid
	TRACE_EVENT_TYPES,
};

enum {
	TRACE_MAX_HOLDER_DEPTH = 32 // steps from a root down, with the root
};

// Why a scan for holders was made.
enum trace_scan_occasion {
	TRACE_SCAN_AT_HIGH,
	TRACE_SCAN_BEFORE_FALL, // the program was about to free from a new high
	TRACE_SCAN_BEFORE_EXIT, // and to run its exit handlers, or another program
	TRACE_SCAN_AT_END,
	TRACE_SCAN_OCCASIONS,
};

enum {
	// Stands for a process that was killed before anything was known of it. No real pid is so
	// high.
	TRACE_UNKNOWN_PID = (1 << 23) - 1
};

// The one frame of the stack under which a summary adds up those that it has no room for.
#define TRACE_OTHER_STACKS "[other stacks]"

enum trace_summary_mark {
	TRACE_SUMMARY_BEGINS,
	TRACE_SUMMARY_PEAK, // the heap of its process, or with pid 0 of all, was at its highest
			    // here
	TRACE_SUMMARY_ENDS,
	TRACE_SUMMARY_CLOCK, // outside a summary: nothing has happened, but the recording goes on
};

// The blocks of one process and stack that are no longer listed one by one. In a sampled trace the
// figures are already estimates of the whole, and each error is a standard error.
struct trace_history {
	uint64_t live_bytes, live_blocks, live_error; // at this moment
	// The rest are since the last such event.
	uint64_t allocated_bytes, allocated_blocks, allocated_error, blocks_error, samples;
	uint64_t leaked_bytes, leaked_blocks, leaked_error;
	uint64_t smallest, largest; // no block that was allocated lies outside these sizes
	// What it sums up happened from so long before the event's time until so long after.
	uint64_t before_ms, after_ms;
	// How much more was live in that time than the events show, on average. It is in zigzag
	// form.
	uint64_t unshown_bytes;
	uint64_t is_passing; // it only gives the live figures of one moment between two steps
};

enum trace_pressure_state {
	TRACE_PRESSURE_EASED,
	TRACE_PRESSURE_HIGH,
	TRACE_PRESSURE_KILLED,
	TRACE_PRESSURE_PROBABLY_KILLED, // the recording broke off while the pressure was high
	TRACE_PRESSURE_STATES,
};

// What filled the memory that a process could use, in bytes.
struct trace_pressure {
	uint64_t state;
	uint64_t limit, is_of_machine; // or else of a cgroup
	uint64_t own, others;          // the anonymous memory of this process, and of the rest
	uint64_t page_cache, shared, kernel;
	uint64_t age_ns; // of these figures
};

// What a process's resident pages hold. Each byte is in exactly one part.
enum trace_rss_part {
	TRACE_PART_LIVE,      // live blocks
	TRACE_PART_PINNED,    // the rest of the pages that hold a live block
	TRACE_PART_FREE,      // the allocator's pages that hold none
	TRACE_PART_ANONYMOUS, // other anonymous mappings
	TRACE_PART_STACKS,    // threads' stacks
	TRACE_PART_FILES,     // files and shared memory
	TRACE_PART_MEMTRACK,  // memtrack's library and rings
	TRACE_RSS_PARTS,
};

enum trace_rss_member {
	TRACE_RSS_ANON,
	TRACE_RSS_FILE,
	TRACE_RSS_SHARED
};

// What a usage event's peak RSS is a figure of.
enum trace_peak_kind {
	TRACE_PEAK_EXACT,
	TRACE_PEAK_AT_LEAST, // the highest of some readings, so a brief spike may be missing
	TRACE_PEAK_OF_TREE,  // of the process or of one of its descendants; it is not known which
};

struct trace_event {
	enum trace_event_type type;
	uint32_t pid, tid;
	uint32_t fn;    // a string id: the function that the program called
	uint32_t stack; // a stack id
	// The interval at which a new block was sampled, and so its weight; see sampling.h. The
	// writer takes 0 for the trace's own interval. From the reader, 0 is an exact block.
	uint32_t sample_bytes;
	uint64_t time_ns;
	union {
		struct {
			uint64_t addr, size, old_addr;
		};
		struct {
			uint64_t anon, file, shared;
		} rss;
		struct {
			enum trace_rss_member member;
			int64_t pages;
			uint64_t addr; // of the first; 0 if it is not known
		} rmap;
		struct {
			uint32_t parent_pid;
			bool shares_memory; // vfork or CLONE_VM
		} fork;
		struct {
			const char *bytes; // each argument ends with a NUL
			size_t size;
		} argv;
		struct {
			int status; // the exit code, or 128 + N for signal N; -1 if it is not known
			int signal; // that killed the process, or 0
		};
		struct {
			uint64_t addr;
			bool indirect;     // another lost block points to it
			bool in_cycle;     // of lost blocks that no other lost block points to
			bool is_inherited; // an ancestor allocated it, at the event's `stack`
		} unreachable;
		struct {
			uint64_t live, pinned; // of the stack's blocks
			uint64_t mapped;       // of the anonymous mappings that the stack made
		} resident;
		struct {
			enum trace_rss_part kind;
			uint64_t bytes;
		} part;
		struct {
			uint64_t peak_rss_bytes, user_ns, system_ns;
			enum trace_peak_kind peak_kind;
		} usage;
		struct {
			const char *name;
			bool start;
		} region;
		struct {
			uint32_t step, other;
			uint64_t bytes, blocks;
		} holder;
		struct {
			uint32_t step;
			// Bit N is set if the blocks would be freed with the step at depth N of
			// their path.
			uint32_t retainers;
			uint64_t bytes, blocks;
		} held;
		struct {
			uint32_t occasion, unused;
			uint64_t bytes, pause_ns;
		} holder_scan;
		// What a reader would have learnt from the samples that a summary does not list.
		struct {
			uint64_t thinnest_interval; // or 0 if none was thinned
			uint64_t hidden_bytes;      // how much higher the peak is without probation
			uint64_t bias_bytes;        // of the peak
		} uncertainty;
		const struct trace_history *history;
		const struct trace_pressure *pressure;
		const char *text; // also the bytes of the two above
		uint64_t lost;
	};
};

static inline uint64_t trace_history_first_ns(const struct trace_event *event)
{
	return excess_over(event->time_ns, event->history->before_ms * NS_PER_MS);
}

static inline uint64_t trace_history_last_ns(const struct trace_event *event)
{
	return MAX(event->time_ns, event->time_ns + event->history->after_ms * NS_PER_MS);
}

// The field through which an event borrows text, or NULL if it borrows none. Whoever keeps the
// event must copy `*size` bytes.
static inline const char **trace_event_text(struct trace_event *event, size_t *size)
{
	const char **text;

	switch (event->type) {
	case TRACE_EXEC:
	case TRACE_TITLE:
		*size = event->argv.size;
		return &event->argv.bytes;
	case TRACE_HISTORY:
		*size = sizeof(*event->history);
		return &event->text;
	case TRACE_PRESSURE:
		*size = sizeof(*event->pressure);
		return &event->text;
	case TRACE_REGION:
		text = &event->region.name;
		break;
	case TRACE_UNSEEN:
	case TRACE_PARTLY_SEEN:
	case TRACE_THREAD_NAME:
	case TRACE_SOURCE:
	case TRACE_SCAN:
		text = &event->text;
		break;
	default:
		return NULL;
	}
	*size = *text ? strlen(*text) + 1 : 0;
	return text;
}

// A reader ignores a flag that it does not know in the low 16 bits. A higher one changes what
// events mean, so a reader that does not know it refuses the trace.
enum trace_flag {
	TRACE_HAS_HEAP = 1 << 0,
	TRACE_HAS_STACKS = 1 << 1,
	TRACE_HAS_RSS = 1 << 2,
	TRACE_HAS_MMAP = 1 << 3,
	TRACE_HAS_REGIONS = 1 << 4,
	TRACE_HAS_SAMPLES = 1 << 5,
	TRACE_ATTACHED =
		1 << 6, // began in a running process, so frees of unknown blocks are normal
	TRACE_HAS_LEAK_CHECK = 1 << 7,
	TRACE_HAS_RESIDENCY = 1 << 8,
	TRACE_HAS_PYTHON = 1 << 9,
	TRACE_HAS_POOL_ESTIMATES = 1 << 10, // format 2 scaled the sizes of Python's small objects
	TRACE_HAS_CLEARED_BLOCKS = 1 << 11, // no old pointer in reused memory has hidden a leak
	TRACE_HAS_POOL_SAMPLES = 1 << 12,   // Python's small objects have an interval of their own
	TRACE_HAS_HOLDERS = 1 << 15,
	TRACE_SAMPLED = 1 << 16, // the writer sets it from `sample_bytes`
};

struct trace_info {
	const char *engine; // "bpf", "preload" or "perf"
	uint32_t flags;
	uint32_t page_size;
	uint32_t sample_hz;
	uint64_t start_ns;
	uint64_t sample_bytes;  // the mean distance between sampled bytes; 0 for an exact trace
	uint64_t start_unix_ns; // the date of `start_ns`; 0 if it is not known

	// For a file of a rotated recording.
	uint64_t file_number;    // from 1; otherwise 0
	uint64_t detail_from_ns; // where its summary ends
	bool joins_previous;     // the file before it has every event up to there
};

// Whether any block may stand for several.
static inline bool trace_has_weights(const struct trace_info *info)
{
	return info->sample_bytes || info->flags & TRACE_HAS_POOL_SAMPLES;
}

// How a recording ended. The second and third make a trace incomplete.
enum trace_ending {
	TRACE_ENDED_WHOLE,
	TRACE_ENDED_NO_ALLOCATOR, // no recorded process had an allocator that could be seen
	TRACE_ENDED_FAILED,       // the recorder gave up early
	TRACE_ENDED_FULL,         // the file reached its limit; the writer sets this itself
	TRACE_ENDED_ROTATED,      // the recording goes on in the next file
};
