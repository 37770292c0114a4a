// The summary that begins a file of a rotated recording. It lists the live blocks as ordinary
// allocations. Of the others it has only totals, for each process and stack, from time to time.
// Those count towards the process's first thread, and a filter that picks among them leaves them
// out.
#include <math.h>

#include "profile/ledger_state.h"

static double square(uint64_t error)
{
	return (double)error * (double)error;
}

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

static bool is_instant(const struct trace_event *event)
{
	return trace_history_first_ns(event) == trace_history_last_ns(event);
}

// How much of the time that a history sums up had passed at an edge of the window.
static double share_before(const struct trace_event *event, uint64_t edge_ns)
{
	uint64_t first_ns = trace_history_first_ns(event), last_ns = trace_history_last_ns(event);

	return fmin((double)excess_over(edge_ns, first_ns) / (double)(last_ns - first_ns), 1);
}

static double share_in_window(const struct ledger *ledger, const struct trace_event *event)
{
	if (is_instant(event))
		return ledger->phase == IN_WINDOW;
	return share_before(event, window_end(ledger->profile)) -
	       share_before(event, window_start(ledger->profile));
}

// A step does not tell when in it something happened. At worst, all of it did at one moment.
static double variance_of_part(double amount, double share)
{
	return amount * amount * share * (1 - share);
}

static uint64_t part_of(uint64_t amount, double share)
{
	return share < 1 ? (uint64_t)((double)amount * share + 0.5) : amount;
}

// Of a step that an edge of the window cuts, an even share is counted.
static void count_allocations(struct ledger *ledger, uint32_t site, uint32_t thread,
			      const struct trace_history *history, double share)
{
	struct profile *profile = ledger->profile;
	uint64_t blocks = part_of(history->allocated_blocks, share);
	uint64_t bytes = part_of(history->allocated_bytes, share);
	struct costs added = {.of = {[METRIC_COUNT] = blocks, [METRIC_ALLOCATED] = bytes}};
	struct habits *habits = &profile->habits.items[site];

	if (!history->samples || !share)
		return;
	habits->smallest = MIN(habits->smallest, history->smallest);
	habits->largest = MAX(habits->largest, history->largest);
	// They may all have been live at once.
	habits->most_blocks = MAX(habits->most_blocks, ledger->sites.items[site].blocks + blocks);
	ledger->sites.items[site].count += blocks;
	ledger->sites.items[site].allocated += bytes;
	if (ledger->phase == AFTER_WINDOW) // the sites have been read
		costs_add(&profile->stacks.items[site].costs, &added);
	costs_add(&profile->threads.items[thread].costs, &added);
	costs_add(&profile->totals.costs, &added);
	profile->truncated_calls += ledger->sites.items[site].truncated * blocks;
	if (!ledger->has_estimates)
		return;
	profile->stack_variances.items[site].of[METRIC_ALLOCATED] +=
		square(history->allocated_error) * share +
		variance_of_part((double)history->allocated_bytes, share);
	profile->stack_variances.items[site].of[METRIC_COUNT] +=
		square(history->blocks_error) * share +
		variance_of_part((double)history->allocated_blocks, share);
}

// At an edge that cuts a step, its change may be shown on the wrong side, and a rise and a fall
// may have cancelled out. Returns the site's variance from that, and adds to the error of all
// sites, which often err alike.
static double roughness_at(const struct trace_event *event, double change, uint64_t edge_ns,
			   struct edge_error *common)
{
	double share = share_before(event, edge_ns);
	// An error of twice their mean covers most such swings, whatever their shape.
	double swing = 2 * (double)(int64_t)unzigzag(event->history->unshown_bytes);

	if (share <= 0 || share >= 1)
		return 0;

	double missing = swing + change * (share - (event->time_ns <= edge_ns));

	*(missing > 0 ? &common->too_low : &common->too_high) += fabs(missing);
	return swing * swing + variance_of_part(change, share);
}

static void allow_for_step(struct ledger *ledger, uint32_t site, const struct trace_event *event,
			   double change)
{
	if (!ledger->has_estimates || is_instant(event))
		return;

	double at_start =
		roughness_at(event, change, window_start(ledger->profile), &ledger->error_at_start);
	double at_end =
		roughness_at(event, change, window_end(ledger->profile), &ledger->error_at_end);

	ledger_add_roughness(ledger, site, at_end, at_start + at_end);
}

static void count_step(struct ledger *ledger, uint32_t site, struct held_history *held,
		       const struct trace_event *event)
{
	const struct trace_history *history = event->history;
	double share = share_in_window(ledger, event);
	uint64_t bytes = TAKE(held->step_bytes, history->live_bytes);
	uint64_t blocks = TAKE(held->step_blocks, history->live_blocks);
	// Rounding, or a step that was read back, can make this less than none.
	int64_t freed = (int64_t)(blocks + history->allocated_blocks - history->live_blocks);

	count_allocations(ledger, site, held->thread, history, share);
	ledger->profile->threads.items[held->thread].frees +=
		(uint64_t)llround((double)freed * share);
	allow_for_step(ledger, site, event, (double)history->live_bytes - (double)bytes);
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
		ledger->phase != AFTER_WINDOW || share_in_window(ledger, event);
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

	if (ledger->phase == AFTER_WINDOW ? share_in_window(ledger, event) > 0
					  : history->live_bytes > before.bytes || history->samples)
		note_process(ledger, site, process);
	held->thread = thread;
	if (!history->is_passing)
		count_step(ledger, site, held, event);
	// After the window, only the frees matter.
	if (ledger->phase == AFTER_WINDOW && history->live_bytes >= before.bytes)
		return false;
	set_held(ledger, site, held,
		 (struct estimate){history->live_bytes, history->live_blocks,
				   square(history->live_error)},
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
						square(history->leaked_error)},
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
