// Works out which memory is the allocator's.
//
// The kernel does not record who made a mapping, and merges it with its neighbours. The in-process
// engine sees each mapping being made. Without that, they are recognised by where blocks have been,
// and by marks that each allocator leaves. Memory that is not recognised counts as the program's,
// which can hide a leak but cannot cause a false one.
#pragma once

#include "record/heapscan/survey.h"

// Fills in the survey's heaps and bins.
void allocator_memory_find(struct survey *survey);
