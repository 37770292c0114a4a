// Applies the counting rules of docs/reports.md to events, and so fills a profile. Its memory
// grows with live blocks, stacks and threads, never with events.
//
// ledger.c counts blocks, mappings and samples; ledger_processes.c follows forks, execs and exits.
#pragma once

#include "profile/mappings.h"
#include "profile/selection.h"

// Each costs about 300 bytes until the profile is freed.
enum {
	MAX_PROCESSES = 1 << 20
};

// A site's live bytes, and its share of the peak. Copying every site at each new peak would be
// quadratic, so peaks are numbered, and a site saves its bytes when it first changes after one.
struct gauge {
	uint64_t live, at_peak, peak_number;
};

struct site {
	struct gauge heap, mapped;
	uint32_t suppression;
	bool truncated;
};

struct block {
	uint64_t size;
	uint32_t site, thread;
};

struct address_space {
	struct map blocks; // address to index
	struct mappings mappings;
	uint64_t rss;
	uint32_t users;
};

struct process_state {
	struct address_space *space; // NULL once it has ended
	uint64_t live, mapped;
	bool selected;
};

struct thread {
	uint32_t process;
	uint32_t last_block; // the index of its latest allocation, if that was selected
	uint64_t last_pause; // the number of pauses before that
};

// Hears of each selected block that becomes live or stops being so. A leak stays live.
typedef void block_listener(void *context, uint32_t stack, uint64_t size, bool allocated);

struct ledger {
	struct profile *profile;
	struct selection selection;
	block_listener *listener;
	void *listener_context;

	VEC(uint32_t) site_of_stack;
	VEC(struct site) sites;              // beside profile->stacks
	VEC(struct process_state) processes; // beside profile->processes
	VEC(struct thread) threads;
	VEC(struct block) blocks;
	VEC(uint32_t) spare_blocks;
	struct map process_of_pid, thread_of_id;
	uint64_t heap_peaks, mapped_peaks, pauses;
	bool too_many_processes;

	// The last event's thread, which is nearly always the next one's.
	struct {
		bool valid;
		uint32_t pid, tid, thread;
	} last;
};

// The profile must have its filter, info, names and outcome.
void ledger_init(struct ledger *ledger, struct profile *profile);
// Returns whether the filter selects the event. A realloc of which only the old block is selected
// is turned into a free.
bool ledger_apply(struct ledger *ledger, struct trace_event *event);
// The same for many events, faster, when only the profile is wanted.
void ledger_apply_all(struct ledger *ledger, struct trace_event *events, size_t count);
// Ends what is still running, completes the profile and frees the ledger's memory.
void ledger_finish(struct ledger *ledger);

// Between the two files:
uint32_t ledger_find_thread(struct ledger *ledger, const struct trace_event *event);
bool ledger_apply_process_event(struct ledger *ledger, const struct trace_event *event);
void ledger_end_processes(struct ledger *ledger);
void ledger_empty_space(struct ledger *ledger, struct address_space *space, bool blocks_leak);
