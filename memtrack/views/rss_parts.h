// The names and explanations of the parts into which --resident splits RSS, for all views.
#pragma once

#include "profile/profile.h"

struct rss_part {
	const char *key;   // in JSON
	const char *title; // in a table
	const char *cause; // completes "The largest part is ..."
};

extern const struct rss_part rss_parts[TRACE_RSS_PARTS];

// The caller frees these. The first says whose RSS was read, and when.
char *rss_parts_subject(const struct profile *profile);
// One sentence that names the largest part.
char *rss_parts_conclusion(const struct residency *residency);
