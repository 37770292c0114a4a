// Decides which stacks match --module, --function and the suppressions. The answer for each
// location and each stack is cached.
#pragma once

#include "profile/profile.h"

struct verdict {
	bool has_module, has_function;
	uint32_t suppression; // the innermost that matches, counting from 1
};

struct selection {
	const struct filter *filter;
	const struct trace_names *names;
	VEC(struct verdict) locations, stacks;
};

// `fn` is the string of the function that the stack called, which suppressions may name too.
struct verdict selection_judge(struct selection *selection, uint32_t stack, uint32_t fn);
void selection_free(struct selection *selection);

bool filter_selects_process(const struct filter *filter, const struct process *process);

// A name that occurs nowhere in the trace is likely misspelt, and would make everything zero.
// These log it, with what the trace does hold, and return false.
bool filter_check_scope(const struct profile *profile);  // the region, process and thread
bool filter_check_frames(const struct profile *profile); // the module and function
// The same test as filter_check_frames, without the message.
bool filter_finds_frames(const struct profile *profile);
