// Records many trails that share their steps. Each is written through a cursor, and their points
// are collected in one array, which is much faster to add to than many.
#pragma once

#include "profile/trail.h"

// While a book is at this step, it keeps its cursors' values and records nothing.
enum {
	NO_STEP = TIMELINE_STEPS
};

struct trail_cursor {
	uint64_t live;
	uint64_t opening, low; // the value as `step` began, and the least during it
	uint32_t step;         // in which it last changed, if the journal still lacks that
	uint32_t last_entry;   // an index into the journal, which may be out of date
};

struct journal_entry {
	uint32_t cursor, step;
	uint64_t live, low;
};

struct trail_book {
	VEC(struct trail_cursor) cursors;
	VEC(struct journal_entry) journal;
	uint32_t step; // the present one, which its owner moves on
};

// Returns the new cursor's index.
uint32_t trail_book_add(struct trail_book *book);
void trail_book_end_step(struct trail_book *book, uint32_t index);
// For when the steps become 2^doublings times as long. The owner must then set the step.
void trail_book_coarsen(struct trail_book *book, unsigned doublings);
// Leaves all that was recorded in the journal, in which each cursor's entries are in order.
void trail_book_close(struct trail_book *book);
void trail_book_free(struct trail_book *book);

static inline void trail_book_set(struct trail_book *book, uint32_t index, uint64_t live)
{
	struct trail_cursor *cursor = &book->cursors.items[index];

	if (cursor->step != book->step)
		trail_book_end_step(book, index);
	cursor->live = live;
	cursor->low = MIN(cursor->low, live);
}

// Sets a value that is about to be replaced, as the old size of a block is in a realloc. It is not
// a low point unless the step ends on it.
static inline void trail_book_pass(struct trail_book *book, uint32_t index, uint64_t live)
{
	trail_book_set(book, index, book->cursors.items[index].live);
	book->cursors.items[index].live = live;
}

static inline struct trail_point journal_entry_point(const struct journal_entry *entry)
{
	return (struct trail_point){entry->step, entry->live, entry->low};
}
