// Keeps starts and stops balanced, whoever sends them, and passes them on to the recording.
#pragma once

#include "sources/regions/server.h"

struct marks {
	struct recording *recording;
	const struct region_options *options;
	VEC(char *) open;
	bool any_started;
	unsigned int warnings;
	// CodSpeed names a benchmark after it has run, which may take several starts and stops. The
	// trace has them as one visit, whose stop is written once the name is known.
	struct benchmark {
		bool in_trace, running;
		uint64_t stopped_ns;
		char *name;
	} benchmark;
};

// These return NULL once the change has taken effect, or else why it is refused.
const char *marks_start(struct marks *marks, pid_t pid, const char *name);
const char *marks_stop(struct marks *marks, pid_t pid, const char *name);
const char *marks_start_benchmark(struct marks *marks);
const char *marks_stop_benchmark(struct marks *marks);
void marks_name_benchmark(struct marks *marks, const char *name);
// Marks the moment at which what the process still holds counts as leaked.
void marks_end_tests(struct marks *marks, pid_t pid);
// Returns the reply to a `limit` message, as one line. The caller frees it.
char *marks_judge(struct marks *marks, const char *message);

// A warning about a client. One that repeats its mistake does not flood the terminal.
void marks_warn(struct marks *marks, const char *format, ...) PRINTF_LIKE(2);
// Warns of what was left open, and frees the marks.
void marks_finish(struct marks *marks);
