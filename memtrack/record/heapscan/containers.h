// Recognises the standard containers by their words, to learn which part of a buffer is in use.
// The rest still has the pointers of the elements that were removed.
#pragma once

#include "record/heapscan/snapshot.h"

// A word of memory that has been read, and how many of its neighbours can be looked at.
struct word_in_view {
	const uint64_t *word;
	size_t before, after;
};

// The word points to the start of `block`. Returns how many of the next words only mark places in
// the container.
size_t containers_recognise(struct snapshot *snapshot, const struct graph *graph, uint32_t block,
			    struct word_in_view view);
// Says that the bytes from `first` up to `end`, as offsets, are in use.
void containers_claim(struct snapshot *snapshot, uint32_t block, uint64_t first, uint64_t end);
