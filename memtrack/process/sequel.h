// A sequel is a few instructions in the program that make the remainder of a system call, add what
// was transferred before to its result, restore the argument registers, and go back to the program.
//
// While memtrack watches the thread, it does all but the first of these itself. The rest is there
// so that the program gets the right count even if memtrack leaves, or is killed, during the call.
// Sequels lie in the unused end of a code segment's last page.
#pragma once

#include "process/blocking_calls.h"

// Finds and claims a place from which `return_address` can be reached. 0 if there is none.
uint64_t sequel_claim(pid_t tid, uint64_t return_address);
// The sequel in which the thread makes a call that returns to this address, or 0.
uint64_t sequel_around(pid_t tid, uint64_t return_address);
uint64_t sequel_data_address(uint64_t sequel);
// Returns where the thread is to start, with the remainder's arguments in its registers; or 0.
uint64_t sequel_write(pid_t tid, uint64_t sequel, const struct system_call *original, uint64_t done,
		      uint64_t return_address, const struct remainder_data *data);
// Another kind of sequel, for a call whose timeout belongs to its socket and cannot be shortened.
// The thread starts in a ppoll, with its stack pointer lowered by SEQUEL_WAIT_STACK bytes. It then
// makes the original call if the socket is ready, and otherwise returns `timeout_result`.
enum {
	SEQUEL_WAIT_STACK = 160 // the red zone, and ppoll's data
};
uint64_t sequel_write_wait(pid_t tid, uint64_t sequel, const struct system_call *original,
			   uint64_t return_address, int64_t timeout_result);
void sequel_release(pid_t tid, uint64_t sequel);
