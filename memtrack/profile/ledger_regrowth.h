// Notices the calls that put a larger block in the place of a smaller one. It is inline, since it
// runs for most frees.
#pragma once

#include "profile/ledger_state.h"

// A vector regrows by allocating a larger block at the same stack, and then freeing the old one.
static inline void note_replacement(struct ledger *ledger, struct thread_state *owner,
				    const struct block *old)
{
	const struct block *new = &ledger->pool.blocks.items[owner->last_block];

	if (new->site != old->site || owner->has_replaced || !owner->last_block)
		return;
	owner->has_replaced = true;
	regrowth_note(&ledger->profile->habits.items[old->site].by_copy, old->size, new->size);
}

static inline void note_realloc(struct ledger *ledger, uint32_t thread, uint64_t old_size)
{
	const struct block *new =
		&ledger->pool.blocks.items[ledger->threads.items[thread].last_block];

	regrowth_note(&ledger->profile->habits.items[new->site].by_realloc, old_size, new->size);
	ledger->profile->regrown_bytes += MIN(old_size, new->size);
}
