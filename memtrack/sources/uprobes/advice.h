// Tells the user when the BPF engine was a slow choice.
#pragma once

#include "record/options.h"

// For the end of a recording that lasted `wall_ns`, in which the probes wrote so many records.
void advice_on_traps(const struct record_options *options, uint64_t records, uint64_t wall_ns);
