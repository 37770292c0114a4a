// What memtrack has put into a running process, as read from the process itself. It may be the work
// of an earlier recorder that was killed.
//
// No thread is stopped for any of this. A patch changes one instruction with one store, and
// whatever a thread may still be running in stays: the library, the trampolines and the relays.
#pragma once

#include "sources/preload/inject/image.h"
#include "sources/preload/protocol.h"

// Blocks on their way to a process's tracer, in memory that is shared with it. Some kernels let
// nobody else write code (CONFIG_PROC_MEM_FORCE_PTRACE).
struct block_queue {
	size_t used;
	_Alignas(8) uint8_t bytes[4 << 20];
};

struct installed {
	int memory;                // the process's /proc/PID/mem
	struct image_header image; // of this build's library; zeroed if it is not there
	VEC(struct hook_block *) blocks;
	struct block_queue *queue; // if set, installed_add_block() leaves the writing to its reader
};

// These hold for the program that the process runs now. `installed_open` returns 0 or a negative
// errno, and it must be closed either way.
int installed_open(struct installed *installed, pid_t pid);
void installed_read(struct installed *installed, pid_t pid, uint64_t library_hash);
void installed_close(struct installed *installed);

// Whether a recorder that is still running uses one of the blocks.
bool installed_is_in_use(const struct installed *installed);
void installed_restore_code(const struct installed *installed);
// The same while every thread is stopped, when no allocator function need keep its patch.
void installed_restore_stopped_code(const struct installed *installed);
// Writes the block to the memory that the library has mapped for it, unless it is there already,
// and patches its functions. False, with the module left alone, if another tool has changed one of
// them.
bool installed_add_block(const struct installed *installed, const struct hook_block *block);
// Writes the queue's blocks, and empties it.
bool installed_write_queue(const struct installed *installed, struct block_queue *queue);
