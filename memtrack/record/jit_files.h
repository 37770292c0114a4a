// Finds and follows the files in which a process names its generated code.
#pragma once

#include <sys/types.h>

#include "binary/symbols/jit_names.h"
#include "util/viewpoint.h"

struct jit_files {
	struct jit_names *names;
	// The process may write the files as it exits, so what finds them is noted beforehand.
	struct viewpoint viewpoint;
	pid_t own_pid;
	time_t started;           // or 0 if that is not known
	struct jit_files *parent; // a forked child runs code that its parent named
	unsigned int users;
};

// Takes `names`. `parent` may be NULL.
struct jit_files *jit_files_new(pid_t tid, struct jit_names *names, struct jit_files *parent);
// Drops one user. Accepts NULL.
void jit_files_release(struct jit_files *files);
// Reads what has been added. `jitdump_path` is NULL unless the process has announced one.
void jit_files_update(struct jit_files *files, const char *jitdump_path);
// What an ancestor calls the address, or NULL. The result lasts until that one's next update.
const struct jit_symbol *jit_files_inherited(const struct jit_files *files, uint64_t address);
