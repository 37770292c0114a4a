// What the preloaded library and the recorder share.
//
// A process says hello on a socket once after each fork and exec, and gets two pieces of shared
// memory: the recording's control page, and an area of its own. It keeps no descriptor. The area
// holds a header and then one ring for each running thread, PART_SIZE apart.
#pragma once

#include <pthread.h>
#include <stddef.h>

#include "unwind/rule.h"

#define SOCKET_VARIABLE "MEMTRACK_PRELOAD"
#define PRELOAD_PROTOCOL 1

enum {
	PART_SIZE = 2 << 20,
	RING_BYTES = 1 << 20,
	MAX_RINGS = 65535,
	MAX_MODULES = 8192,
	MAX_WALKED_FRAMES = 65536,
	SENT_STACK_SLOTS = 16384,
	MAX_EXEC_ARGUMENTS = 4096, // bytes of them, for a program that never says hello
};

struct hello {
	uint32_t protocol;
	int32_t own_pid;    // in the process's own namespace
	int32_t parent_pid; // as the recorder numbers it; 0 after an exec
	uint32_t has_own_malloc;
};

struct welcome {
	int32_t pid;
	uint32_t max_frames; // 0 for no stacks
	uint64_t main_stack_top;
};

struct control {
	// Robust, and held by the recorder: the kernel marks its first word if the recorder dies.
	pthread_mutex_t alive;
	uint32_t closed, paused;
	_Alignas(64) uint32_t doorbell; // a futex
};

// Where a mapped file's code and CFI are, so that the library need not ask the loader, whose lock
// may be held by a thread that a fork left behind.
struct shared_module {
	uint64_t start, end;
	uint64_t header, header_size, frames, frames_size;
};

struct area {
	uint32_t ring_count;
	uint32_t has_lost_events; // a thread could not get a ring
	uint32_t modules_version; // odd while the recorder is writing them
	uint32_t module_count;
	struct shared_module modules[MAX_MODULES];
};

struct ring {
	_Alignas(64) uint64_t head; // the thread's
	_Alignas(64) uint64_t tail; // the recorder's; its low half is a futex
	uint32_t is_awaited;
	struct unwind_rule answer;

	// Only the library uses these.
	_Alignas(64) uint64_t known_tail;
	int32_t owner_pid, owner_tid;
	struct ring *next;
	uint64_t sent_stacks[SENT_STACK_SLOTS];
	uint64_t frames[MAX_WALKED_FRAMES];

	_Alignas(64) uint8_t bytes[RING_BYTES];
};

_Static_assert(sizeof(struct ring) <= PART_SIZE && sizeof(struct area) <= PART_SIZE, "parts fit");

enum message_kind {
	MESSAGE_FREE,
	MESSAGE_MOVE_BEGIN,
	MESSAGE_ALLOC,   // these two take blocks; with equal times, the ones above go first
	MESSAGE_REALLOC, // `other` is the old block
	MESSAGE_MOVE_FAILED,
	MESSAGE_PADDING,   // up to the ring's end; only the first eight bytes are there
	MESSAGE_OWNER,     // the ring is now written by thread `address` of process `size`
	MESSAGE_RULE,      // asks for the rule of the frame `address`
	MESSAGE_UNLOADED,  // a library has gone
	MESSAGE_SANDBOXED, // a seccomp filter is coming, so this is the last message
	MESSAGE_CHILD,     // `address` is its pid; arguments follow if it was spawned
	MESSAGE_EXEC,      // arguments follow; `size` is the peak RSS
	MESSAGE_EXEC_FAILED,
	MESSAGE_EXIT, // `address` is the status; `size` is the peak RSS
};

enum message_flag {
	MESSAGE_HAS_FRAMES = 1 << 0, // they follow, and define `stack`
	MESSAGE_CUT = 1 << 1,
};

// In a list of frames: the address is an interrupted instruction's, not a return address.
#define FRAME_INTERRUPTED (1ULL << 63)

// A message ends after the last field that it needs.
struct message {
	uint32_t length;
	uint16_t function;
	uint8_t kind, flags;
	uint64_t time_ns, address;
	uint64_t size;
	uint64_t stack; // a hash of the frames, or 0
	uint64_t other;
	uint64_t payload[];
};

#define MESSAGE_UP_TO(field) (offsetof(struct message, field) + sizeof(uint64_t))
