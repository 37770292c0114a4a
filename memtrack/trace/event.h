// What a trace holds: events in their true order, and the names and stacks that they refer to.
#pragma once

#include "util/base.h"

// Stacks form a tree: a node is a location under the node of its caller. There are two roots.
enum {
	TRACE_STACK_ROOT = 0, // above a thread's entry; on an event, "no stack was recorded"
	TRACE_STACK_CUT = 1,  // above the last frame of a stack that stops short
};

// One function at a code address. Inlining puts several at one address.
struct trace_frame {
	const char *function; // demangled; NULL when unknown
	const char *file;     // NULL when unknown
	uint32_t line;
	bool inlined; // into the next frame
};

struct trace_location {
	const char *module;               // path of the mapped file, or a name such as "[jit]"
	uint64_t offset;                  // the address as the module's own symbols number it
	const struct trace_frame *frames; // innermost first; at least one
	uint32_t frame_count;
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
	TRACE_EXIT,   // status
	TRACE_USAGE,  // usage; before an exit or the end of the recording
	TRACE_REGION, // region
	TRACE_UNSEEN, // text: why this process's allocations cannot be seen, and what to do
	TRACE_LOST,   // lost: events (or samples) lost since the last such event
};

enum trace_rss_member {
	TRACE_RSS_ANON,
	TRACE_RSS_FILE,
	TRACE_RSS_SHARED
};

struct trace_event {
	enum trace_event_type type;
	uint32_t pid, tid;
	uint32_t fn;    // a string id: the function that the program called
	uint32_t stack; // a stack id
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
		} rmap;
		struct {
			uint32_t parent_pid;
			bool shares_memory; // vfork or CLONE_VM
		} fork;
		struct {
			const char *bytes; // each argument ends with a NUL
			size_t size;
		} argv;
		int status; // the exit code, or 128 + N for signal N; -1 if it is not known
		struct {
			uint64_t peak_rss_bytes, user_ns, system_ns;
		} usage;
		struct {
			const char *name;
			bool start;
		} region;
		const char *text;
		uint64_t lost;
	};
};

enum trace_flag {
	TRACE_HAS_HEAP = 1 << 0,
	TRACE_HAS_STACKS = 1 << 1,
	TRACE_HAS_RSS = 1 << 2,
	TRACE_HAS_MMAP = 1 << 3,
	TRACE_HAS_REGIONS = 1 << 4,
	TRACE_HAS_SAMPLES = 1 << 5,
	TRACE_ATTACHED =
		1 << 6, // began in a running process, so frees of unknown blocks are normal
};

struct trace_info {
	const char *engine; // "bpf", "preload" or "perf"
	uint32_t flags;
	uint32_t page_size;
	uint32_t sample_hz;
	uint64_t start_ns;
};

// Why a trace that was closed properly is incomplete all the same, apart from lost events.
enum trace_ending {
	TRACE_ENDED_WHOLE,
	TRACE_ENDED_NO_ALLOCATOR, // no recorded process had an allocator that could be seen
	TRACE_ENDED_FAILED,       // the recorder gave up early
};
