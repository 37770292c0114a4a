// What is known of the system calls that a signal cuts short without the kernel restarting them:
// how long each may wait, and what is left to do after it has transferred a part.
#pragma once

#include <sys/socket.h>
#include <sys/uio.h>

#include "util/base.h"

enum {
	SYSTEM_CALL_ARGUMENTS = 6,
	REMAINDER_PIECES = 16,
};

struct system_call {
	uint64_t number, arguments[SYSTEM_CALL_ARGUMENTS];
};

struct call_timeout {
	bool is_set;
	bool restarts_on_progress; // it limits each wait, and not the whole call
	short poll_events;         // that end the wait, if the timeout is a socket's
	uint64_t length_ns;
	int64_t result; // when it runs out with nothing transferred
};

struct call_timeout blocking_call_timeout(pid_t tid, const struct system_call *call);

// Whether a positive result of this call may be only a part of what it would have transferred.
bool blocking_call_transfers(uint64_t number);

// The call that carries on, and what its arguments may point to.
struct remainder {
	struct system_call call;
	struct remainder_data {
		struct iovec pieces[REMAINDER_PIECES];
		struct msghdr message;
		struct timespec timeout;
	} data;
};

// False if the call would have returned after `done` bytes or items anyway. The thread is to find
// `rest->data` at `data_address`. Of a long vector, the remainder covers a part at a time.
bool blocking_call_remainder(pid_t tid, const struct system_call *call, uint64_t done,
			     uint64_t data_address, struct remainder *rest);
// On most kernels, a recvmmsg that is interrupted after some messages leaves that as an error in
// its socket, where the remainder would meet it. This takes it out. False if it was another error.
bool blocking_call_take_interruption(pid_t tid, const struct system_call *call);
// Whether the call's timeout is itself an argument, and takes no memory.
bool blocking_call_counts_milliseconds(uint64_t number);
// Makes `rest` time out after `left_ns`. False if its timeout is not among its arguments.
bool blocking_call_shorten(struct remainder *rest, uint64_t left_ns, uint64_t data_address);

// What a stop does to a thread, from the least to the most.
enum stop_effect {
	STOP_HAS_NO_EFFECT,
	STOP_MAY_MEET_CALL, // the thread is running
	STOP_NEEDS_FINISHING,
	STOP_CHANGES_CALL, // which cannot be finished
};

// For a thread that is asleep in the call.
enum stop_effect blocking_call_stop_effect(pid_t tid, const struct system_call *call);
