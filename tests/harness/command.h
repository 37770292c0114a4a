// Child processes. Each leads a process group, which is killed at the deadline or with the harness.
#pragma once

#include "harness/text.h"

struct command {
	const struct words *argv;
	const struct words *environment; // NAME=VALUE, added to ours
	const char *folder;              // to run in
	const char *output, *errors;     // files; without `output`, stdout is `stream`
	pid_t pid;
	FILE *stream;
};

#define COMMAND_TIMED_OUT (-1)

// A command that cannot be started says why in its errors, and exits 127.
void command_start(struct command *command);
// Whether it is still running. It must be waited for all the same.
bool command_is_running(const struct command *command);
// Returns the exit code, 128 + N for signal N, or COMMAND_TIMED_OUT.
int command_wait(struct command *command);
void command_cancel(struct command *command);
int command_run(struct command *command);
// Returns stdout without its last newline, or NULL when the command fails.
const char *command_output(const struct words *argv);
bool command_exists(const char *program);
