// Tells a listener of the blocks that come and go. Of those that a sample stands for, the ones that
// probation holds back are told of later, so that the listener finds the ledger's counts and peak.
#include "profile/ledger_state.h"

void ledger_listen(struct ledger *ledger, block_listener *listener, void *context)
{
	ledger->listener = listener;
	ledger->listener_context = context;
}

// Of the blocks that are not held back.
static struct block_change change_of(const struct ledger *ledger, const struct block *block,
				     struct estimate estimate)
{
	const struct profile *profile = ledger->profile;
	uint64_t held = estimate.held_back ? estimate.held_back / block->size : 0;

	return (struct block_change){
		.stack = profile->stacks.items[block->site].stack,
		.pid = profile->processes.items[ledger->threads.items[block->thread].process].pid,
		.tid = profile->threads.items[block->thread].tid,
		.time_ns = ledger->now_ns,
		.addr = block->addr,
		.size = block->size,
		.count = estimate.count - MIN(held, estimate.count - 1),
	};
}

static void tell(const struct ledger *ledger, struct block_change change, bool allocated)
{
	change.allocated = allocated;
	ledger->listener(ledger->listener_context, &change);
}

void ledger_tell_change(struct ledger *ledger, const struct block *block, struct estimate estimate,
			bool allocated)
{
	struct block_change change = change_of(ledger, block, estimate);

	tell(ledger, change, allocated);
	// Those that never became live together come and go a few at a time.
	change.was_held_back = true;
	while (!allocated && (change.first += change.count) < estimate.count) {
		change.count = MIN(change.count, estimate.count - change.first);
		tell(ledger, change, true);
		tell(ledger, change, false);
	}
}

void ledger_tell_release(struct ledger *ledger, const struct block *block, struct estimate estimate)
{
	struct block_change change = change_of(ledger, block, estimate);

	change.first = change.count;
	change.count = estimate.count - change.first;
	change.was_held_back = true;
	tell(ledger, change, true);
}
