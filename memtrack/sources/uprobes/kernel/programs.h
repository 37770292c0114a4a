// All of memtrack's BPF programs. The recorder loads only those that a recording needs.
#pragma once

#include "sources/uprobes/kernel/heap.h"
#include "sources/uprobes/kernel/mappings.h"
#include "sources/uprobes/kernel/resident.h"
#include "sources/uprobes/kernel/stops.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";
