// A thread that cannot keep up thins its samples, and one of them may then stand for a gigabyte.
// That is fair in a total, but the highest of many moments would always be one with such a sample.
//
// So a thinned sample that would be over a tenth of the heap is put on *probation*, during which it
// adds to the live bytes only what an unthinned one would. That ends once the block has lived for a
// second, or when enough others like it are live to make up nine tenths. It also ends with its
// process, and at each edge of a report's window, so that the totals there stay unbiased.
#pragma once

#include "util/base.h"
#include "util/vec.h"

struct held_sample {
	uintptr_t block;   // the caller's name for it
	const void *owner; // of the block's memory
	uint64_t bytes;    // that are held back
	uint64_t end_ns;
};

// A zeroed one is empty. It holds few samples: about ten for each doubling of their bytes.
struct probation {
	VEC(struct held_sample) samples;
	uint64_t bytes; // of them all
};

// The bytes that a sample owes to thinning. `usual_interval` is the trace's own.
uint64_t thinned_bytes(uint64_t size, uint64_t interval, uint64_t usual_interval);
// Whether a new sample must wait. `heap` is the live bytes without those that are held back.
// The sample's end is set here.
bool probation_begin(struct probation *probation, struct held_sample sample, uint64_t heap,
		     uint64_t now_ns);
// Makes those of one owner end at once, or with NULL all.
void probation_expire(struct probation *probation, const void *owner);
// For a block on probation that is gone.
void probation_cancel(struct probation *probation, uintptr_t block);
// UINT64_MAX if it is empty.
uint64_t probation_next_end_ns(const struct probation *probation);
// Takes out the first sample whose probation ends by that time, if there is one.
bool probation_end(struct probation *probation, uint64_t time_ns, struct held_sample *ended);
