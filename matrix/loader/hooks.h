// Finds out whether the kernel has what a program attaches to.
#pragma once

#include <bpf/libbpf.h>

enum {
	HOOK_NOT_TRIED = 1,
};

// Takes a loaded program, which is of no use afterwards. `kind` is such as "kprobe". With an empty
// `hook`, only the kind is tried. Returns 0, HOOK_NOT_TRIED, or the negative errno with which
// attaching fails.
int hook_check(struct bpf_program *program, const char *kind, const char *hook);
