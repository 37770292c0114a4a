// The recording that `memtrack top` makes for itself: `memtrack record` in a child process, writing
// to a file that has no name, so that nothing is left behind. A sampled recording goes to a series
// of such files instead, as that of `watch` does, so that it can run for any length of time.
#pragma once

#include "util/base.h"

struct top_recorder {
	pid_t pid;  // 0 once it has ended
	int status; // its exit status, from then on
	int trace;
	int channel;   // brings the files of a series
	int next_file; // the latest of them, until it is taken; or -1
	int log;       // what it and the command print, if that is held back; or -1
};

// `arguments` are those of `record`, without an output. Returns once the trace can be opened, or
// false if it never can be.
bool top_recorder_start(struct top_recorder *recorder, char **arguments, bool holds_output);
// The latest file of a series, for the caller to close, or -1 if there is no new one.
int top_recorder_take_file(struct top_recorder *recorder);
bool top_recorder_is_running(struct top_recorder *recorder);
// Frees the disk space of the trace's first `size` bytes.
void top_recorder_discard(const struct top_recorder *recorder, uint64_t size);
// Ends the recording, and a command with it, and prints what was held back. Returns the recorder's
// exit status, or 0 if that only reflects this request.
int top_recorder_finish(struct top_recorder *recorder);
