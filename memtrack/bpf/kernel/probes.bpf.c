// All of memtrack's BPF programs. The recorder loads only those that a recording needs.
#include "bpf/kernel/heap.h"
#include "bpf/kernel/mappings.h"
#include "bpf/kernel/resident.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";
