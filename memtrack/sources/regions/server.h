// Lets the recorded command start and stop regions.
#pragma once

#include "record/lifecycle.h"

enum limit_verdict {
	LIMIT_KEPT,
	LIMIT_BROKEN,
	LIMIT_UNJUDGED
};

// Tests a region that has just stopped, by rules with semicolons between them. Unless the limit is
// kept, it writes why to `out`.
typedef enum limit_verdict limit_judge(void *context, struct recording *recording,
				       const char *region, char *rules, FILE *out);

struct region_options {
	bool enabled, codspeed, pytest, for_cpu;
	limit_judge *judge; // or NULL
	void *judge_context;
	const char *codspeed_folder; // NULL for the one that CodSpeed's integrations use
};

// Turns on what the given options imply, and returns whether there are regions.
bool region_options_settle(struct region_options *options);

struct region_server;

// Serves an open recording whose engine has not run yet. NULL if regions are not enabled. If they
// cannot be served, it reports why and fails the recording.
struct region_server *region_server_open(struct recording *recording,
					 const struct region_options *options);
// Call it once the engine has returned. Accepts NULL.
void region_server_close(struct region_server *server);
