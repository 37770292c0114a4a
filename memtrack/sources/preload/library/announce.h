// Tells the recorder of births, execs and exits, which it cannot watch from outside.
#pragma once

#include "sources/preload/library/threads.h"

struct announcement {
	enum message_kind kind;
	uint64_t value, other;
	char *const *arguments; // or NULL
	bool waits;             // until the recorder has acted on it
};

// This may be called in a child that shares its parent's memory, such as posix_spawn's.
enum verdict announce(struct announcement announcement);
