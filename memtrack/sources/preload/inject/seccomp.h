// Finds out whether a thread's seccomp filters let it make some system calls, by running them here.
#pragma once

#include <linux/filter.h>
#include <linux/seccomp.h>

#include "process/registers.h"

// The action that a classic BPF program returns for a call. A damaged program kills.
uint32_t seccomp_evaluate(const struct sock_filter *program, size_t length,
			  const struct seccomp_data *data);

struct named_call {
	const char *name;
	uint64_t words[CALL_WORDS];
};

uint32_t seccomp_action_for(const struct sock_filter *program, size_t length,
			    const struct named_call *call);
// Of a stopped tracee, oldest first. Returns the filter's length, or -1 with errno set.
long seccomp_read_filter(pid_t tid, long index, struct sock_filter program[BPF_MAXINSNS]);

// The thread must be a stopped tracee. Returns 0 if each call would run or merely fail. Otherwise
// it returns -EPERM and sets `*forbidden` to one that would not, or -EACCES if the filters cannot
// be read.
int seccomp_check(pid_t tid, const struct named_call *calls, size_t count, size_t *forbidden);
