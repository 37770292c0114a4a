// Where one of libc's frames keeps its caller's registers.
#pragma once

#include "record/space.h"
#include "util/range_set.h"

// Adds the rest of the frame to `set`. `named_arguments` is 0 unless the function takes a variable
// number; the registers with the others are then left out too.
void frame_slots_add_unsaved(range_set *set, uint64_t bottom, uint64_t top,
			     const struct code_point *point, uint32_t named_arguments);
