// The ledger turns events into a profile, by the counting rules of docs/reference/recording.md. It
// can be read at any moment, and then take more events. Its memory grows with the number of live
// blocks, stacks and threads, and not with the number of events.
#pragma once

#include "profile/profile.h"

// Each costs about 400 bytes until the profile is freed.
enum {
	MAX_PROCESSES = 1 << 20
};

struct ledger;

// A block of the window becomes live or stops being so. A leak stays live. In a sampled trace, the
// block stands for many of its size, and the change is to `count` of those, from the `first` on.
struct block_change {
	uint32_t stack, pid, tid;
	uint64_t time_ns, addr, size, first, count;
	bool allocated;
	bool was_held_back; // by probation, so no event of the trace goes with the change
};

typedef void block_listener(void *context, const struct block_change *change);

// A block's age is known only when it ends, so a filter by age takes two ledgers in turn. The
// first notes here, in one bit for each allocation, which ones have the wanted age.
struct age_verdicts {
	VEC(uint64_t) words;
	bool are_known;
};

// The profile must have its filter, window, info, names and outcome. `ages` is needed only for a
// filter by age.
struct ledger *ledger_new(struct profile *profile, struct age_verdicts *ages);
void ledger_listen(struct ledger *ledger, block_listener *listener, void *context);
// Returns whether the filter and the window select the event. A realloc of which only the old
// block is selected is turned into a free.
bool ledger_apply(struct ledger *ledger, struct trace_event *event);
// The same for many events, faster, when only the profile is wanted.
void ledger_apply_all(struct ledger *ledger, struct trace_event *events, size_t count);
bool ledger_is_in_window(const struct ledger *ledger);
bool ledger_has_too_many_processes(const struct ledger *ledger);
// Brings the profile up to date with the events so far, in time that does not depend on how many
// there were. Leaks are those of the processes that have ended, and trails come only at the end.
void ledger_read(struct ledger *ledger);
// Ends what is still running, completes the profile and frees the ledger.
void ledger_finish(struct ledger *ledger);
