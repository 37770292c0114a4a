// Makes signals act on the recorded command as they would on the bare one.
//
// The terminal signals the whole process group, so memtrack only has to outlive those. One that is
// sent to memtrack alone is passed on. When Ctrl-Z stops the command, memtrack stops after it, so
// that the shell sees a stopped job.
#pragma once

#include <signal.h>

#include "util/base.h"

struct signals {
	int fd;        // readable when a signal, SIGCHLD included, has come
	pid_t command; // 0 once it has ended, and when attached
	bool command_is_stopped, must_not_stop;
	bool end_requested; // by Ctrl-C or the like, with no command to take it
	int stop_signal;
	uint64_t stop_requested_ns;
	struct relay {
		pid_t sender;
		uint64_t due_ns, seen_ns;
	} relays[32];
};

// Call this after the command is forked, so that it does not inherit the changes.
void signals_start(struct signals *signals, pid_t command);
// Reads the signals that have come, and acts on them.
void signals_handle(struct signals *signals);
// For an engine that sees the command's signals: one sent to the whole group is not sent twice.
void signals_note_delivery(struct signals *signals, int signal, pid_t sender);
