// Sets a BPF object's global variables before it is loaded.
#pragma once

#include <bpf/libbpf.h>

// Takes "limit=8" or "settings.sizes[2]=0x1000". Returns what is wrong, or NULL.
const char *global_assign(struct bpf_object *object, const char *assignment);
