// A module's probe plan, in the form that the BPF programs read.
#pragma once

#include "sources/uprobes/placement/plan.h"
#include "sources/uprobes/protocol.h"

struct site site_for_probe(const struct probe *probe);
// For each packing of x86 flags (see protocol.h), whether the exit is taken.
uint32_t site_exit_condition(const struct exit_placement *exit);
