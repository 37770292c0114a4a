// Where a stopped thread stands, and what its registers hold, on either architecture.
#pragma once

#include "binary/unwind/step.h"
#include "process/tracee.h"
#include "record/heapscan/blocks.h"

struct stopped_state {
	struct cpu_registers registers;
	struct unwind_registers frame;
	uint64_t thread_pointer;
	uint64_t handler_sp; // if it is in memtrack's signal handler
	bool is_in_system_call;
};

// With a `signal_context`, the state is that which the signal interrupted.
bool thread_state_read(struct stopped_state *state, pid_t tid, uint64_t signal_context);

void thread_state_add_callee_saved(const struct stopped_state *state, address_list *words);
void thread_state_add_general(const struct stopped_state *state, address_list *words);
// With `callee_saved`, only those that a call leaves as they were.
void thread_state_add_vectors(pid_t tid, bool callee_saved, address_list *words);
