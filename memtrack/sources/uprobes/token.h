// BPF tokens (Linux 6.9): a container's manager can delegate BPF to a user namespace, by mounting a
// bpffs there with the delegate_* options.
#pragma once

#include <stdbool.h>

// Makes a token from the bpffs at LIBBPF_BPF_TOKEN_PATH or /sys/fs/bpf, and uses it from here on.
bool token_acquire(void);
bool token_is_in_use(void);
