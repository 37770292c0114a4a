#include "profile/trail_book.h"

uint32_t trail_book_add(struct trail_book *book)
{
	vec_push(&book->cursors, (struct trail_cursor){.step = NO_STEP});
	return (uint32_t)book->cursors.count - 1;
}

void trail_book_end_step(struct trail_book *book, uint32_t index)
{
	struct trail_cursor *cursor = &book->cursors.items[index];

	cursor->low = MIN(cursor->low, cursor->live);
	if (cursor->step != NO_STEP &&
	    (cursor->live != cursor->opening || cursor->low != cursor->opening))
		vec_push(&book->journal,
			 (struct journal_entry){index, cursor->step, cursor->live, cursor->low});
	cursor->step = book->step;
	cursor->opening = cursor->low = cursor->live;
}

void trail_book_close(struct trail_book *book)
{
	book->step = NO_STEP;
	for (uint32_t i = 0; i < book->cursors.count; i++)
		trail_book_end_step(book, i);
}

// Merges each cursor's entries that now fall into one step.
void trail_book_coarsen(struct trail_book *book, unsigned doublings)
{
	trail_book_close(book);

	struct journal_entry *entries = book->journal.items;
	uint32_t kept = 0;

	for (size_t i = 0; i < book->journal.count; i++) {
		struct journal_entry entry = entries[i];
		uint32_t *last = &book->cursors.items[entry.cursor].last_entry;

		entry.step = (uint32_t)((uint64_t)entry.step >> doublings);
		if (*last < kept && entries[*last].cursor == entry.cursor &&
		    entries[*last].step == entry.step)
			entry.low = MIN(entry.low, entries[*last].low);
		else
			*last = kept++;
		entries[*last] = entry;
	}
	book->journal.count = kept;
}

void trail_book_free(struct trail_book *book)
{
	vec_free(&book->cursors);
	vec_free(&book->journal);
}
