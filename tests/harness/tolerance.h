// How far a tracker's figure may be from the truth when it rounds sizes or samples.
#pragma once

#include "harness/fixture.h"

// What a tracker has declared about its figures. All zero means exact.
struct precision {
	bool rounded_sizes;    // it reports the allocator's size class, not the request
	uint64_t sample_bytes; // the mean distance between its samples
};

// A sum over blocks, and how much a right report of it may differ.
struct expected_sum {
	uint64_t value;
	uint64_t rounding; // how much higher rounded sizes can make it
	double variance, largest_step;
};

// The largest size that may be reported for this request. `step` may be NULL.
uint64_t size_upper_bound(struct precision precision, const struct step *step, uint64_t size);

// Adds one block of `size` bytes, which counts as `value` and may be reported as up to `most`.
void expected_sum_add(struct expected_sum *sum, struct precision precision, uint64_t size,
		      uint64_t value, uint64_t most);
// How far sampling may move the sum either way.
uint64_t expected_sum_noise(const struct expected_sum *sum);
bool expected_sum_allows(const struct expected_sum *sum, uint64_t actual);
