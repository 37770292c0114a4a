// Reads a trace through a filter, giving first its selected events and then its profile.
#pragma once

#include "profile/folding.h"
#include "profile/ledger.h"
#include "profile/renaming.h"

struct replay {
	struct trace_reader *reader;
	struct ledger *ledger; // NULL once the profile is finished
	struct renaming *renaming;
	struct folding *folding;
	struct age_verdicts ages;
	struct profile profile;
	bool filters_events, shows_progress, progress_shown;
	uint64_t reads, progress_due_ns;
};

// The path and the filter must outlive the replay. On failure returns NULL, having logged why.
struct replay *replay_open(const char *path, const struct filter *filter);
// Takes over a reader. Whatever needs a second reading cannot be selected this way: a window, an
// age, or a region that is named only at its stop.
struct replay *replay_new(struct trace_reader *reader, const char *path,
			  const struct filter *filter);
// For a caller that wants only the events: passes over those before the window where the index and
// the filter allow it. The profile is then of no use.
void replay_skip_to_window(struct replay *replay);
bool replay_next(struct replay *replay, struct trace_event *event);
// For a recording in progress: reads what has been added to the file, for at most `budget_ns`, and
// brings the profile up to date. Returns whether more is waiting to be read.
bool replay_catch_up(struct replay *replay, uint64_t budget_ns);
// For a recording in progress: the finished profile of only what has been added to the file since
// the last call. It lasts until the next.
const struct profile *replay_next_stretch(struct replay *replay);
// Reads what is left. The profile lasts as long as the replay.
const struct profile *replay_finish(struct replay *replay);
void replay_free(struct replay *replay);

static inline void cleanup_replay(struct replay **replay)
{
	replay_free(*replay);
}

#define AUTO_REPLAY CLEANUP(cleanup_replay)
