// What `memtrack watch --listen` serves: the present state of a recording, as the collectors of
// profiles and of metrics expect it.
#pragma once

#include "profile/profile.h"

struct scrape {
	const struct profile *profile;
	// Those that run. Without any, the profile has what the last ones held, which is not live.
	size_t process_count;
	uint64_t kills, lost_events;
};

// As a Go program's heap profile. `shown` is the default sample type.
void scrape_write_pprof(FILE *out, const struct scrape *scrape, const char *shown);
// In Prometheus's text format.
void scrape_write_metrics(FILE *out, const struct scrape *scrape);
