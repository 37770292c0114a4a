// Finds the rule for a frame. Like cfi.h, it is safe inside a traced program.
#pragma once

#include "binary/unwind/cfi.h"

// `code` is the segment that holds `pc`. A return address is looked up one byte back, in its
// call, since a call that never returns may be the last instruction of its function.
struct unwind_rule unwind_lookup(const struct cfi_table *table, const struct span *code,
				 uint64_t pc, bool is_return_address);
