// What memtrack has put into a running process, as read from the process itself. It may be the work
// of an earlier recorder that was killed.
#pragma once

#include "sources/preload/inject/image.h"
#include "sources/preload/protocol.h"

struct installed {
	int memory;                // the process's /proc/PID/mem
	struct image_header image; // of this build's library; zeroed if it is not there
	VEC(struct hook_block *) blocks;
};

// Returns 0 or a negative errno. It must be closed either way.
int installed_open(struct installed *installed, pid_t pid);
void installed_read(struct installed *installed, pid_t pid, uint64_t library_hash);
void installed_close(struct installed *installed);

// Whether a recorder that is still running uses one of the blocks.
bool installed_is_in_use(const struct installed *installed);
// These need every thread stopped. Each write leaves the process able to run.
void installed_restore_code(const struct installed *installed, struct stopped_process *process);
// False, with the module left alone, if one of its functions does not start as it does in the file.
bool installed_patch_code(const struct installed *installed, uint64_t block_address,
			  struct stopped_process *process);
