// The part of the ledger that records lives (life.h), if the filter asks for them.
#pragma once

#include "profile/life.h"
#include "profile/trail_book.h"
#include "util/map.h"

struct ledger;

// A life that has not ended yet.
struct open_life {
	struct life life;          // its trails are beside the book's cursors, and still empty
	struct trail_book book;    // its totals are set only as a step ends
	struct map cursor_of_site; // by the site's index + 1
	uint64_t totals[LIFE_TOTALS];
	uint64_t step_end_ns;
	uint32_t number; // counts from 1 among all lives
};

// What a site remembers of the life that last used it, which is nearly always the next to.
struct site_in_life {
	uint32_t life_number, cursor;
};

struct open_life *ledger_begin_life(struct ledger *ledger, uint32_t process);
// Call it before the process's blocks are dropped. The process may have no life.
void ledger_end_life(struct ledger *ledger, uint32_t process, enum life_ending ending);
void ledger_end_lives(struct ledger *ledger);
// For when the window opens.
void ledger_restart_lives(struct ledger *ledger);
void ledger_note_earlier_free(struct ledger *ledger, uint32_t process);
void ledger_note_resident(struct ledger *ledger, uint32_t process, uint64_t bytes);

void open_life_advance(struct open_life *open, uint64_t now_ns);
struct site_in_life open_life_find(struct open_life *open, uint32_t site);

// The change is in two's complement.
static inline void open_life_move(struct open_life *open, uint64_t now_ns, uint32_t site,
				  struct site_in_life *known, uint64_t change, bool allocated,
				  bool is_resizing)
{
	if (now_ns >= open->step_end_ns)
		open_life_advance(open, now_ns);
	if (known->life_number != open->number)
		*known = open_life_find(open, site);

	uint64_t live = open->book.cursors.items[known->cursor].live;

	// A child of vfork may leave blocks behind, to be freed when it runs another program.
	if (!allocated && -change > live)
		return;
	if (is_resizing && !allocated)
		trail_book_pass(&open->book, known->cursor, live + change);
	else
		trail_book_set(&open->book, known->cursor, live + change);
	open->totals[LIFE_HEAP] += change;
	open->totals[LIFE_ALLOCATIONS] += allocated;
}
