// What this kernel offers this user, found by trying it and never from its version.
#pragma once

#include "util/base.h"

// The attach type that libbpf 1.1 and its kernel headers lack.
#define ATTACH_UPROBE_MULTI ((enum bpf_attach_type)48)

enum feature {
	FEATURE_PERMITTED,
	FEATURE_BTF,
	FEATURE_RING_BUFFER,
	FEATURE_PERF_UPROBES,
	FEATURE_UPROBE_MULTI,
	FEATURE_MULTI_THREADS,   // uprobe_multi's pid filter covers all of a process's threads
	FEATURE_FILTERED_RETURN, // a return probe makes a system call that seccomp filters judge
	FEATURE_COUNT,
};

bool feature_present(enum feature feature);
// Whether to attach with uprobe_multi, given the fallbacks that the user forces.
bool features_choose_multi(unsigned int fallbacks);
// NULL if the BPF engine can run; else the cause and the fix.
const char *features_obstacle(unsigned int fallbacks);
