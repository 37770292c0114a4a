// All of memtrack's BPF programs. The recorder loads only those that a recording needs.
#pragma once

#include "bpf/kernel/heap.h"
#include "bpf/kernel/mappings.h"
#include "bpf/kernel/resident.h"
#include "bpf/kernel/stops.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";
