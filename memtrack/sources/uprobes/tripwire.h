// Has the kernel send a process SIGCONT if memtrack dies, so that a hold cannot strand it.
//
// Both ends of a pipe are set to signal the process when the other end closes. The kernel closes
// them for a killed recorder too, and does so before it lets go of the recorder's tracees, so the
// pending SIGSTOP is cancelled before it can take effect. No second process has to survive.
#pragma once

#include <sys/types.h>

struct tripwire {
	int ends[2]; // -1 when it is not set
};

// 0 or a negative errno.
int tripwire_set(struct tripwire *tripwire, pid_t pid);
void tripwire_clear(struct tripwire *tripwire);
