// This process's connection to a recorder. It starts anew in a forked child, and when a recorder
// attaches after an earlier one has gone.
#pragma once

#include "sources/preload/library/threads.h"

enum {
	SAMPLED_LEVELS = 8
};

// The kernel zeroes this in a forked child, however it was forked.
struct session {
	uint32_t state;
	uint32_t epoch; // differs from that of every earlier session in this address space
	int32_t own_pid;
	bool has_many_writers;               // so their messages need a clock that orders them
	bool is_ending, is_changing_actions; // see fatal_signals.c
	bool has_inexact_extents;            // the recorder has been told so
	struct shared_area *area;
	struct ring *rings, *next_to_check, *last_in_file;
	uint64_t large_ring_bytes;
	uint32_t seeds_taken;
	uint64_t *sampled[SAMPLED_LEVELS];
	// For each hash of an address, how many sampled blocks have it.
	_Alignas(64) uint8_t filter[1 << FILTER_BITS];
};

extern struct session *session;
// These outlast a fork.
extern struct welcome settings;
extern const struct control *control;
extern struct mailbox *mailbox;
// The process has a seccomp filter of its own making, which any system call of ours might trip.
extern bool is_sandboxed;

// Whether the calling thread is the one that the program started with. In a child that another
// thread forked, that other thread has the process's id, but not the main stack.
bool session_is_first_thread(const struct thread *thread);

// Each of these says hello and installs the hooks. They return 0 or a negative errno.
int session_start_preloaded(const char *socket_name);
// This one only maps their blocks, and leaves the session prepared. With `is_forced`, it goes on
// even if a thread seems to be using the earlier session.
int session_prepare_injected(enum injected_flags flags);
// Says hello if this is a forked child that has not yet. False if nothing is being recorded.
bool session_resume(void);

// For good, in this program and in the children that it forks.
void session_leave(void);
// Ends the session once the recorder has gone.
bool session_has_recorder(void);
void session_count_loss(enum loss loss);
// Keeps the recorder's memory out of forked children, core dumps and the limit on locked memory.
void session_set_apart(void *address, size_t size);
// After mlockall, so that the library's memory does not count against the program's limit.
void session_unlock_memory(void);
