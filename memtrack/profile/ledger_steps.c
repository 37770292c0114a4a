// A step of a summary adds up what a stack did over a span of time. An edge of the window may cut
// it, and then only a share of it counts, with an error.
#include <math.h>

#include "profile/ledger_state.h"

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

double ledger_share_in_window(const struct ledger *ledger, const struct trace_event *event)
{
	if (is_instant(event))
		return ledger->phase == IN_WINDOW;
	return share_before(event, ledger_window_end(ledger->profile)) -
	       share_before(event, ledger_window_start(ledger->profile));
}

// A step does not tell when in it something happened. At worst, all of it did at one moment.
static double error_of_part(double amount, double share)
{
	return fabs(amount) * sqrt(share * (1 - share));
}

// The steps of many sites often err alike, as in a burst, so their errors add up and not their
// variances. Returns what this one adds to the square of that sum. Any set of sites then has at
// least the variance of its own sum.
static double add_alike(double *sum, double error)
{
	*sum += error;
	return error * (2 * *sum - error);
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
		pow((double)history->allocated_error, 2) * share +
		add_alike(&ledger->cuts.allocated,
			  error_of_part((double)history->allocated_bytes, share));
	profile->stack_variances.items[site].of[METRIC_COUNT] +=
		pow((double)history->blocks_error, 2) * share +
		add_alike(&ledger->cuts.count,
			  error_of_part((double)history->allocated_blocks, share));
}

// At an edge that cuts a step, its change may be shown on the wrong side, and a rise and a fall
// may have cancelled out. Returns the site's variance from that.
static double roughness_at(struct ledger *ledger, uint32_t site, const struct trace_event *event,
			   double change, uint64_t edge_ns, struct edge_error *common)
{
	double share = share_before(event, edge_ns);
	// An error of twice their mean covers most such swings, whatever their shape.
	double swing = 2 * (double)(int64_t)unzigzag(event->history->unshown_bytes);

	if (share <= 0 || share >= 1)
		return 0;

	double missing = swing + change * (share - (event->time_ns <= edge_ns));
	double misplaced = (fabs(change) + fabs(swing)) *
			   (double)(trace_history_last_ns(event) - trace_history_first_ns(event));

	ledger->profile->stacks.items[site].misplaced_byte_ns += misplaced;
	ledger->profile->misplaced_byte_ns += misplaced;
	return swing * swing + pow(error_of_part(change, share), 2) +
	       add_alike(missing > 0 ? &common->too_low : &common->too_high, fabs(missing));
}

static void allow_for_edges(struct ledger *ledger, uint32_t site, const struct trace_event *event,
			    double change)
{
	double at_start =
		roughness_at(ledger, site, event, change, ledger_window_start(ledger->profile),
			     &ledger->cuts.at_start);
	double at_end = roughness_at(ledger, site, event, change,
				     ledger_window_end(ledger->profile), &ledger->cuts.at_end);

	ledger_add_roughness(ledger, site, at_end, at_start + at_end);
}

// New samples may have taken the place of those that were live as the window opened. That shows no
// change, but each is live at only one edge, so both add to the variance of the growth.
static void allow_for_turnover(struct ledger *ledger, uint32_t site, struct held_history *held,
			       const struct trace_history *history, double share)
{
	double after = pow((double)history->live_error, 2);
	double before = TAKE(held->step_variance, after);
	double replacing = pow((double)history->allocated_error, 2) - fmax(after - before, 0);
	double replaced =
		fmax(fmin(replacing * share, fmin(before, after) - held->replaced_variance), 0);

	held->replaced_variance += replaced;
	ledger_add_roughness(ledger, site, 0, 2 * replaced);
}

void ledger_count_step(struct ledger *ledger, uint32_t site, struct held_history *held,
		       const struct trace_event *event)
{
	const struct trace_history *history = event->history;
	double share = ledger_share_in_window(ledger, event);
	uint64_t bytes = TAKE(held->step_bytes, history->live_bytes);
	uint64_t blocks = TAKE(held->step_blocks, history->live_blocks);
	// Rounding, or a step that was read back, can make this less than none.
	int64_t freed = (int64_t)(blocks + history->allocated_blocks - history->live_blocks);

	count_allocations(ledger, site, held->thread, history, share);
	ledger->profile->threads.items[held->thread].frees +=
		(uint64_t)llround((double)freed * share);
	if (!ledger->has_estimates)
		return;
	if (ledger->profile->window.from_ns)
		allow_for_turnover(ledger, site, held, history, share);
	if (!is_instant(event))
		allow_for_edges(ledger, site, event, (double)history->live_bytes - (double)bytes);
}
