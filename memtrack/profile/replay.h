// Reads a trace through a filter, giving first its selected events and then its profile.
#pragma once

#include "profile/ledger.h"

struct replay {
	struct trace_reader *reader;
	struct ledger ledger;
	struct profile profile;
	bool filters_events, finished, shows_progress, progress_shown;
	uint64_t reads, progress_due_ns;
};

// The path and the filter must outlive the replay. On failure returns NULL, having logged why.
struct replay *replay_open(const char *path, const struct filter *filter);
// Takes over a reader. A region that is named only at its stop cannot be selected this way.
struct replay *replay_new(struct trace_reader *reader, const char *path,
			  const struct filter *filter);
bool replay_next(struct replay *replay, struct trace_event *event);
// Reads what is left. The profile lasts as long as the replay.
const struct profile *replay_finish(struct replay *replay);
void replay_free(struct replay *replay);

static inline void cleanup_replay(struct replay **replay)
{
	replay_free(*replay);
}

#define AUTO_REPLAY CLEANUP(cleanup_replay)
