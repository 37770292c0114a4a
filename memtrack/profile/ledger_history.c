// The summary that begins a file of a rotated recording. It lists the live blocks as ordinary
// allocations. Of the others it has only totals, for each process and stack, from time to time.
// Those count towards the process's first thread, and a filter that picks among them leaves them
// out.
#include <math.h>

#include "profile/ledger_state.h"

// The ledger counts leaks by their blocks, so it is lent one.
static void count_as_left(struct ledger *ledger, uint32_t site, uint32_t thread,
			  struct estimate leaked, const struct estimate *remnant)
{
	struct block_table table = {0};
	struct block *block = block_add(&table, &ledger->pool, 1);

	*block = (struct block){1, .next = block->next, .thread = thread, .site = site,
				.in_window = true};
	if (leaked.bytes || leaked.count)
		ledger_count_leak(ledger, block, leaked);
	if (remnant)
		ledger_note_remnant(ledger, block, *remnant);
	block_remove(&table, &ledger->pool, block_bucket(&table, 1));
	free(table.buckets);
}

static void set_held(struct ledger *ledger, uint32_t site, struct held_history *held,
		     struct estimate now, bool allocated)
{
	struct estimate before = TAKE(held->all, now);
	double earlier_gone = fmax(held->variance_before_window - now.variance, 0);

	held->variance_before_window = ledger->phase == BEFORE_WINDOW
					       ? now.variance
					       : held->variance_before_window - earlier_gone;
	if (ledger->has_estimates)
		ledger_move_variance(ledger, site, now.variance - before.variance, earlier_gone);
	ledger_move_live(ledger, site, held->thread, now.bytes - before.bytes,
			 now.count - before.count, allocated);
	held->bytes_before_window = ledger->phase == BEFORE_WINDOW
					    ? now.bytes
					    : MIN(held->bytes_before_window, now.bytes);
}

static void note_process(struct ledger *ledger, uint32_t site, uint32_t process)
{
	if (ledger->profile->habits.items[site].latest.process != process)
		ledger_note_process(ledger, site, process);
}

// Whether the filter selects every block of the history.
static bool selects_all(const struct filter *filter, const struct trace_history *history)
{
	return !filter->tid && !filter->region && !filter_has_ages(filter) &&
	       history->smallest >= filter->min_size &&
	       history->largest <= (filter->max_size ?: UINT64_MAX);
}

static bool selects_none(const struct filter *filter, const struct trace_history *history)
{
	return history->largest < filter->min_size ||
	       history->smallest > (filter->max_size ?: UINT64_MAX);
}

static void leave_undecided(struct ledger *ledger, struct process_state *state, uint32_t site,
			    const struct trace_event *event)
{
	uint64_t *bytes = &map_slot(&state->undecided, site + 1ULL)->value;
	uint64_t live = event->history->live_bytes;

	if (ledger->phase != AFTER_WINDOW)
		ledger->profile->undecided_live_bytes += live - TAKE(*bytes, live);
	ledger->profile->has_undecided_blocks |=
		ledger->phase != AFTER_WINDOW || ledger_share_in_window(ledger, event);
}

// Whether the filter asks for frames of a stack that has lost them.
static bool lacks_wanted_frames(const struct ledger *ledger, uint32_t stack)
{
	const struct profile *profile = ledger->profile;
	const struct trace_names *names = profile->recorded_names;

	return (profile->filter->function || profile->filter->module) && stack > TRACE_STACK_CUT &&
	       trace_frame_is_other_stacks(
		       trace_location(names, trace_stack(names, stack).location)->frames);
}

bool ledger_apply_history(struct ledger *ledger, uint32_t process, const struct trace_event *event)
{
	const struct filter *filter = ledger->profile->filter;
	const struct trace_history *history = event->history;
	struct process_state *state = &ledger->processes.items[process];

	if (!state->selected || selects_none(filter, history))
		return false;

	uint32_t site = ledger_site(ledger, event->stack, 0);

	if (site == NOT_SELECTED) {
		if (lacks_wanted_frames(ledger, event->stack))
			leave_undecided(ledger, state, site, event);
		return false;
	}
	if (!selects_all(filter, history) && !map_find(&state->history, site + 1ULL)) {
		leave_undecided(ledger, state, site, event);
		return false;
	}

	uint32_t thread = ledger_thread_in(ledger, process, event->pid);

	if (filter->splits_threads)
		site = ledger_split_site(ledger, site, thread);

	struct map_slot *slot = map_slot(&state->history, site + 1ULL);
	struct held_history *held = slot->pointer = slot->pointer ?: xcalloc(1, sizeof(*held));
	struct estimate before = held->all;

	if (ledger->phase == AFTER_WINDOW ? ledger_share_in_window(ledger, event) > 0
					  : history->live_bytes > before.bytes || history->samples)
		note_process(ledger, site, process);
	held->thread = thread;
	if (!history->is_passing)
		ledger_count_step(ledger, site, held, event);
	// After the window, only the frees matter.
	if (ledger->phase == AFTER_WINDOW && history->live_bytes >= before.bytes)
		return false;
	set_held(ledger, site, held,
		 (struct estimate){history->live_bytes, history->live_blocks,
				   pow((double)history->live_error, 2)},
		 history->live_bytes >= before.bytes);
	if (state->life) // the move itself has counted as one sample, if it was no fall
		state->life->totals[LIFE_ALLOCATIONS] +=
			history->samples - (history->live_bytes >= before.bytes);
	if (ledger->phase != IN_WINDOW)
		return false;
	ledger->profile->threads.items[thread].frees -= history->leaked_blocks;
	ledger_raise_peaks(ledger, thread);
	if (history->leaked_blocks)
		count_as_left(ledger, site, thread,
			      (struct estimate){history->leaked_bytes, history->leaked_blocks,
						pow((double)history->leaked_error, 2)},
			      NULL);
	return true;
}

void ledger_empty_history(struct ledger *ledger, uint32_t process, bool blocks_leak)
{
	struct map history = TAKE(ledger->processes.items[process].history, (struct map){0});
	struct map *undecided = &ledger->processes.items[process].undecided;

	// What the last process held at its exit counts as live.
	if (ledger->phase != AFTER_WINDOW && ledger->running_processes)
		map_for_each (slot, undecided)
			ledger->profile->undecided_live_bytes -= slot->value;
	map_free(undecided);
	map_for_each (slot, &history) {
		AUTO_FREE struct held_history *held = slot->pointer;
		uint32_t site = (uint32_t)(slot->key - 1);
		struct estimate all = held->all;
		uint64_t new_bytes = all.bytes - held->bytes_before_window;
		double share = new_bytes == all.bytes ? 1 : (double)new_bytes / (double)all.bytes;

		if (!all.bytes && !all.count)
			continue;
		if (blocks_leak) // they still count as live, as remnants
			held->variance_before_window = 0;
		set_held(ledger, site, held, (struct estimate){0}, false);
		if (blocks_leak)
			count_as_left(
				ledger, site, held->thread,
				(struct estimate){new_bytes,
						  share < 1 ? (uint64_t)((double)all.count * share)
							    : all.count,
						  all.variance * share},
				ledger->phase == IN_WINDOW ? &all : NULL);
	}
	map_free(&history);
}
