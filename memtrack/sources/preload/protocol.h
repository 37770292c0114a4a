// What the library and the recorder share.
//
// A process says hello on a socket once after each fork and exec, and gets three pieces of shared
// memory: the recording's control page and its mailbox, and a file of its own. It keeps no
// descriptor. Its file holds a struct shared_area, and then the threads' rings, one after another.
#pragma once

#include <pthread.h>
#include <stddef.h>

#include "binary/python/layout.h"
#include "binary/unwind/rule.h"
#include "sources/preload/patch/hook.h"
#include "trace/format.h"

#define LIBRARY_FILE "libmemtrack-preload.so"
#define PRELOAD_VARIABLE "LD_PRELOAD"
#define SOCKET_VARIABLE "MEMTRACK_PRELOAD"
#define PRELOAD_PROTOCOL 3

enum {
	LARGEST_PAGE = 64 << 10, // parts of the file start at multiples of this
	MEDIUM_RING_BYTES = 128 << 10,
	LARGE_RING_BYTES = 1 << 20,
	HUGE_RING_BYTES = 8 << 20,
	KNOWN_STACKS_BYTES = 256 << 10,
	MAX_RINGS = 65535,
	MAX_MODULES = 2048,
	MAX_BLOCKS = 256,
	MAX_NOTICES = 128,
	PLAN_BYTES = 128 << 10,
	// Messages name the pool's malloc, calloc, realloc and free by the last numbers.
	POOL_FUNCTIONS = 4,
	FIRST_POOL_FUNCTION = 0x10000 - POOL_FUNCTIONS,
	MAX_LIBRARY_PATH = 512,
	MAX_EXEC_ARGUMENTS = 4096, // bytes of them, for a program that never says hello
};

// Memory that is memtrack's, and not the program's.
struct own_range {
	uint64_t start, size;
};

// The first word of the library's session.
enum session_state {
	SESSION_NONE,
	SESSION_STARTING,
	SESSION_ON,
	// As on, but a thread that begins an allocator call waits first. The recorder sets this.
	SESSION_YIELDING,
	SESSION_OFF,
	SESSION_PREPARED, // as off, until the recorder has patched the functions
};

struct hello {
	uint32_t protocol;
	int32_t own_pid;    // in the process's own namespace
	int32_t parent_pid; // as the recorder numbers it; 0 after an exec
	uint32_t is_injected;
	uint64_t time_ns; // by the process's own clock
	struct library_layout layout;
	struct own_range own[3]; // the library, its session and its table of threads
};

struct welcome {
	int32_t pid;
	uint32_t max_frames; // 0 for no stacks
	uint32_t page_size;
	bool never_block, is_attached, python, checks_leaks, may_thin;
	bool repeats_frames;   // with each sample, since the recorder may have forgotten them
	bool tells_turns;      // for --holders, which also sets `checks_leaks`
	bool has_tracer;       // that can take a process which the library cannot record
	bool needs_exact_time; // the kernel's events of the same threads are merged with these
	uint64_t network;      // the recorder's, as obstacle_network() gives it
	uint64_t sample_bytes, seed;
	uint64_t file_size, main_stack_top;
	uint64_t clock_offset_ns; // how far the process's time namespace is ahead of the recorder's
	// Functions of the vDSO and of musl, by their true addresses, so that none is a wrapper.
	uint64_t clock_gettime, pthread_self, pthread_getattr_np, pthread_attr_getstack;
	char socket_name[32], library_path[MAX_LIBRARY_PATH];
};

// A forked child that cannot reach the socket writes one of these.
struct notice {
	uint32_t state;
	int32_t own_pid, parent_pid;
	int32_t fd;    // a socket that holds its hello, for the recorder to take; or -1
	int32_t error; // without one: why it goes unrecorded
};

enum notice_state {
	NOTICE_FREE,
	NOTICE_WRITING,
	NOTICE_POSTED,
	NOTICE_READ, // and its process waits for the tracer
};

// Only the recorder can write this, so no process can end the recording of another.
struct control {
	// Robust, and held by the recorder: the kernel marks its first word if the recorder dies.
	pthread_mutex_t alive;
	uint32_t closed, paused;
	_Alignas(64) uint32_t rounds; // advances for as long as the recorder is working
	uint32_t is_polling;          // so it needs no doorbell, and answers within microseconds
	uint64_t beat_ns;             // when `rounds` last advanced, or 0
};

// Every process writes this. The recorder does not depend on it.
struct mailbox {
	uint32_t doorbell; // a futex
	uint32_t notice_count;
	struct notice notices[MAX_NOTICES];
};

// Where a mapped file's code and CFI are, so that the library need not ask the loader.
struct shared_module {
	uint64_t start, end;
	uint64_t header, header_size, frames, frames_size;
	enum guessing guessing;
};

// A block of hooks that the library has installed, or has failed to.
struct installed_block {
	uint64_t key;
	uint64_t address; // 0 if it failed
	uint32_t size;
	int32_t error;
};

enum loss {
	LOSS_FULL_RING,
	LOSS_NO_MEMORY,
	LOSS_TOO_MANY_THREADS,
	LOSS_TOO_DEEP,
	LOSS_KINDS
};

enum ring_size {
	RING_ABSENT,
	RING_SMALL,
	RING_MEDIUM,
	RING_LARGE,
	RING_HUGE, // only for a thread that may not wait
};

struct shared_area {
	// The library writes these.
	uint64_t lost[LOSS_KINDS];
	uint64_t address;        // of this area in the process
	bool has_missed_load;    // a library has begun to run without its hooks
	bool has_lasting_guests; // children of CLONE_VM, which may outlive the process
	uint32_t block_count;
	struct installed_block blocks[MAX_BLOCKS];
	uint8_t ring_sizes[MAX_RINGS + 1]; // in the order of the file

	// The recorder writes these.
	uint32_t modules_version; // odd while it is writing them
	uint32_t module_count;
	uint32_t unloads; // advances whenever code has gone
	uint32_t plan_size;
	bool is_abandoned; // nobody reads the rings any more
	bool plan_has_more;
	bool wants_review; // the library is to wait for the answer to MESSAGE_INSTALLED
	struct python_layout python;
	struct shared_module modules[MAX_MODULES];
	_Alignas(8) uint8_t plan[PLAN_BYTES]; // blocks for the library to install
};

#define AREA_SIZE roundup(sizeof(struct shared_area), LARGEST_PAGE)

enum {
	RING_HAS_NO_OWNER = -1
};

enum verdict {
	VERDICT_NONE,
	VERDICT_STAY,  // the seccomp filter allows all that the library does
	VERDICT_LEAVE, // the tracer has taken the process over
};

// A ring starts with this, and goes on as its struct ring_layout says.
struct ring {
	_Alignas(64) uint64_t head; // the thread's
	_Alignas(64) uint64_t tail; // the recorder's; its low half is a futex
	uint32_t is_awaited;
	uint32_t is_held; // a futex: set while the recorder does more than read the last message
	uint32_t verdict; // on that message
	int32_t owner_pid;
	struct unwind_rule answer;

	// Only the library uses these.
	_Alignas(64) uint64_t known_tail;
	uint8_t *bytes;
	uint64_t *sent_stacks, *frames;
	struct known_stacks *known_stacks; // NULL if stacks are always walked
	uint32_t capacity, sent_mask;
	uint32_t last_frame_count, unplain_walks; // hints for stack_walk()
	uint32_t alarm_level; // with more than this unread, the thread takes the slow way
	bool is_crowded, may_grow;
	int32_t owner_tid;
	uint32_t epoch, index;
	size_t size;
	uint64_t file_end;
	struct ring *next;
};

// Up to `sent_offset`, the space after the header is a stack for the library's own use.
struct ring_layout {
	size_t sent_offset, frames_offset, known_offset, bytes_offset;
	size_t capacity; // of the messages; a power of two
	size_t size;
};

// A thread starts with a small ring, and gets a larger one only if it fills that.
static inline struct ring_layout ring_layout_of(uint32_t max_frames, enum ring_size size)
{
	size_t frames_size = 16 << 10;

	while (frames_size < max_frames * sizeof(uint64_t))
		frames_size *= 2;

	struct ring_layout layout = {.sent_offset = 12 << 10};

	layout.frames_offset = layout.sent_offset + (size == RING_SMALL    ? 4 << 10
						     : size == RING_MEDIUM ? 32 << 10
									   : 128 << 10);
	layout.known_offset = layout.frames_offset + frames_size;
	layout.bytes_offset = layout.known_offset + (size < RING_LARGE ? 0 : KNOWN_STACKS_BYTES);
	layout.capacity = size == RING_SMALL    ? 2 * frames_size
			  : size == RING_MEDIUM ? MAX(MEDIUM_RING_BYTES, 2 * frames_size)
			  : size == RING_LARGE  ? LARGE_RING_BYTES
						: HUGE_RING_BYTES;
	layout.size = roundup(layout.bytes_offset + layout.capacity, LARGEST_PAGE);
	return layout;
}

enum message_kind {
	MESSAGE_FREE,
	MESSAGE_MOVE_BEGIN,
	MESSAGE_ALLOC,   // these two take blocks; with equal times, the ones above go first
	MESSAGE_REALLOC, // `other` is the old block
	MESSAGE_FAILED,  // a call got no memory
	MESSAGE_MOVE_FAILED,
	MESSAGE_IN_HEAP,   // the ring's next block is from the heap at `address`
	MESSAGE_HEAP_CALL, // a call that concerns the whole heap at `address`
	MESSAGE_PADDING,   // up to the ring's end; only the first eight bytes are there
	// The ring is now written by thread `address` of process `size`. `stack` is the peak RSS,
	// of which at most `other` bytes are rings.
	MESSAGE_OWNER,
	// A piece of the Python code object `address`: `function` bytes from the offset `size`.
	// `flags` has the part and, above it, the width of characters; `other` is its first line.
	MESSAGE_CODE,
	MESSAGE_NOTE,      // `function` is its enum note_kind
	MESSAGE_RULE,      // asks for the rule of the frame `address`
	MESSAGE_LOADED,    // libraries may have come or gone; asks for a plan
	MESSAGE_INSTALLED, // the library has installed all the blocks that it could; `address` is
	// true if it has only mapped some, and waits for the recorder to write them
	MESSAGE_SANDBOXED, // the seccomp filter at `address` is coming; with 0, the strict mode
	MESSAGE_PTRACE,    // the thread `address` is about to be traced; with 0, this one
	MESSAGE_YIELDING,  // the thread waits outside the allocator
	MESSAGE_TURN,      // the thread waits for a scan; `address` is an enum heap_turn
	MESSAGE_CHILD,     // `address` is its pid, and `other` a time before its birth
	MESSAGE_EXEC,      // arguments follow; `address` is an exec_obstacle, `size` the peak RSS
	MESSAGE_EXEC_FAILED,
	MESSAGE_EXIT,  // `address` is the status, `size` the peak RSS
	MESSAGE_DYING, // of a signal; `address` is the handler's ucontext, `size` the peak RSS
	MESSAGE_KINDS,
};

// Why the program that is about to run may not get the library.
enum exec_obstacle {
	EXEC_CLEAR,
	EXEC_FOREIGN,              // it is not a 64-bit program
	EXEC_NO_LIBRARY,           // the library cannot be read from where the process is
	EXEC_PRIVILEGED_ELSEWHERE, // both that and EXEC_PRIVILEGED
	// With these, LD_PRELOAD does no harm.
	EXEC_STATIC,
	EXEC_PRIVILEGED, // the loader ignores LD_PRELOAD for a setuid program
	EXEC_CRAMPED,    // by limits on descriptors or address space, or by a seccomp filter
	EXEC_ELSEWHERE,  // in another network namespace
};

enum message_flag {
	MESSAGE_HAS_FRAMES = 1 << 0, // they follow, and define `stack`
	MESSAGE_CUT = 1 << 1,
	// From this bit up: how many times the sampling interval was doubled for the new block.
	MESSAGE_THINNING_SHIFT = 4,
};

// The interval at which a thread samples while the recorder is behind; see sampler.h.
static inline uint64_t thinned_interval(uint64_t interval, unsigned int thinning)
{
	return MIN(interval << thinning, TRACE_MAX_SAMPLE_BYTES);
}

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

// The recorder calls the entry of a library that it has put into a running process with each of
// these in turn. They return 0 or a negative errno.
enum injected_request {
	// Says hello, and maps the plan's blocks. Takes the flags below.
	INJECTED_PREPARE,
	INJECTED_MAP_BLOCKS, // of a further plan
	INJECTED_BEGIN,      // until then, calls pass straight through the hooks
};

enum injected_flags {
	INJECTED_FORCED = 1 << 0,     // go on although a thread seems to be inside the library
	INJECTED_CRAMPED = 1 << 1,    // the process has little address space to spare
	INJECTED_UNFILTERED = 1 << 2, // by seccomp
};

// While starting, the library calls getpid with this and a socket, which the recorder then takes.
#define INJECTED_HANDSHAKE 0x6d656d747261636bULL
