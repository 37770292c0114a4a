// The names and explanations of the parts into which --resident splits RSS, for all views.
#pragma once

#include "profile/profile.h"

struct rss_part {
	const char *key;   // in JSON
	const char *title; // in a table
	const char *cause; // completes "The largest part is ..."
};

extern const struct rss_part rss_parts[TRACE_RSS_PARTS];

// A sampled trace cannot tell pinned pages from free ones, and has this one part for both.
extern const struct rss_part rss_unused_part;

bool rss_part_is_guess(const struct profile *profile, enum trace_rss_part part);
uint64_t rss_unused_bytes(const struct residency *residency);

// The parts to show: those that are not empty, and no guesses.
struct shown_parts {
	struct shown_part {
		const struct rss_part *part;
		uint64_t bytes;
	} items[TRACE_RSS_PARTS];
	size_t count;
};

struct shown_parts rss_parts_shown(const struct profile *profile);

// The caller frees these. The first says whose RSS was read, and when.
char *rss_parts_subject(const struct profile *profile);
// One sentence that names the largest part.
char *rss_parts_conclusion(const struct profile *profile);
