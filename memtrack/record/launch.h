// Starts the command in two steps. It is forked first of all, so that it inherits memtrack's
// signals, limits and descriptors untouched, and it runs only once the engine is ready.
#pragma once

#include "record/user.h"

struct launch {
	pid_t pid;
	int channel;
	const char *name;
};

// Reports a failure and returns false.
bool launch_prepare(struct launch *launch, char **command, const struct user *user);
// Has the command get a variable, once it is started. With `extends`, an earlier value follows the
// new one after a colon. Only the command knows that value if memtrack has file capabilities.
void launch_set_variable(struct launch *launch, const char *name, const char *value, bool extends);
void launch_start(struct launch *launch);
// Waits for the exec. Returns 0 if it worked; else reports why and returns 125, 126 or 127.
int launch_result(struct launch *launch);
// Ends a command that was never started.
void launch_cancel(struct launch *launch);

// The exit status that stands for a wait status.
int launch_exit_status(int wait_status);
