// The greeting in which a process gets its settings and its shared memory.
#pragma once

#include <stdbool.h>

enum hello_way {
	HELLO_AFTER_EXEC,
	HELLO_AFTER_FORK,
	HELLO_INJECTED
};

// Sets `settings`, `control` and the session's area. Returns 0 or a negative errno.
int hello_say(enum hello_way way);
// Whether a recorder listens under that name.
bool hello_can_reach(const char *socket_name);
