// One line of an adapter's JSON Lines. Strings point into the line, and are empty when absent.
#pragma once

#include "harness/text.h"

enum event_type {
	EVENT_ALLOC,
	EVENT_FREE,
	EVENT_REALLOC,
	EVENT_MMAP,
	EVENT_MUNMAP,
	EVENT_RSS,
	EVENT_RMAP,
	EVENT_FORK,
	EVENT_EXEC,
	EVENT_EXIT,
	EVENT_REGION,
	EVENT_SITE, // totals for one stack, from a tracker that gives no events
	EVENT_OTHER,
};

enum {
	MEMBER_ANON,
	MEMBER_FILE,
	MEMBER_SHARED,
	MEMBER_COUNT
};
extern const char *const member_names[MEMBER_COUNT];

struct frame {
	const char *function, *file, *module;
	uint64_t line, offset;
	bool inlined;
};

// What a tracker may total by stack.
enum quantity {
	CALLS,
	BYTES,
	LEAKED_BLOCKS,
	LEAKED_BYTES,
	UNREACHABLE_BYTES,
	INDIRECT_BYTES, // the part of the unreachable bytes that other lost blocks point to
	QUANTITY_COUNT
};

struct event {
	enum event_type type;
	const char *fn, *member, *edge, *name, *program; // program: argv[0] of an exec
	const char *command; // its whole argv, each word followed by a tab; lasts until exit
	uint64_t pid, tid, time_ns, addr, old_addr, size, parent_pid, status;
	uint64_t resident[MEMBER_COUNT];
	uint64_t pages; // signed
	uint64_t totals[QUANTITY_COUNT];
	const struct frame *frames;
	size_t frame_count;
	bool truncated, shares_memory;
};

// Parses in place. The event is valid until the next call.
bool event_parse(char *line, size_t length, struct event *event);
// The entries under "sites" in the output of `memtrack report --json`, each as one line of the type
// "site". NULL when the text is not such a report.
struct words *event_lines_of_report(const char *report);
static inline bool event_is_mapping(const struct event *event)
{
	return event->type == EVENT_MMAP || event->type == EVENT_MUNMAP;
}

// Whether it is a call of an allocator, or a change of a mapping.
static inline bool event_is_call(const struct event *event)
{
	return event->type <= EVENT_MUNMAP;
}

// For a call: whether it leaves a block or a mapping at `addr`.
static inline bool event_makes_block(const struct event *event)
{
	return event->type != EVENT_FREE && event->type != EVENT_MUNMAP;
}

// For a call: the address of the block or mapping that it ends, or 0.
static inline uint64_t event_removed_address(const struct event *event)
{
	if (event->type == EVENT_REALLOC)
		return event->old_addr;
	return event_makes_block(event) ? 0 : event->addr;
}

const char *event_describe(const struct event *event);
// Whether BEGIN or END made the allocation.
bool event_is_from_marker(const struct event *event);
uint64_t event_stack_hash(const struct event *event);
