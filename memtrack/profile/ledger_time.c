// The parts of the ledger that deal with time: the start and end of the window, each stack's live
// bytes over time, the ages of blocks, and what is live when the ledger is read.
#include "profile/ledger_state.h"

// Once every process has exited nothing is live, which tells nobody anything. The end is then taken
// to be just before the last exits: those that came within this time of the very last.
#define LAST_EXITS_NS (250 * NS_PER_MS)

uint64_t ledger_window_start(const struct profile *profile)
{
	return profile->info->start_ns + profile->window.from_ns;
}

uint64_t ledger_window_end(const struct profile *profile)
{
	return profile->window.has_end ? profile->info->start_ns + profile->window.to_ns
				       : UINT64_MAX - 1;
}

static void advance_timeline(struct ledger *ledger, uint64_t time_ns)
{
	struct profile *profile = ledger->profile;
	uint64_t old_interval_ns = profile->timeline.interval_ns;

	timeline_extend(&profile->timeline, time_ns);

	unsigned doublings = __builtin_ctzll(profile->timeline.interval_ns / old_interval_ns);

	if (doublings)
		trail_book_coarsen(&ledger->trails, doublings);
	ledger->trails.step = timeline_last_step(&profile->timeline);
}

// What is live as the window opens is its first peak, and what growth is measured from.
static void open_window(struct ledger *ledger)
{
	struct profile *profile = ledger->profile;

	ledger_end_probations(ledger, NULL);
	ledger->phase = IN_WINDOW;
	ledger->trails.step = 0;
	ledger->heap_peaks++;
	ledger->mapped_peaks++;
	timeline_init(&profile->timeline, profile->peak_ns = ledger_window_start(profile));
	ledger_restart_lives(ledger);
	ledger_restart_region_peaks(ledger);
	ledger_restart_habits(ledger, ledger_window_start(profile));
	ledger->peak_with_held = 0;
	peak_bias_restart(&ledger->peak_bias, profile->timeline.now[SERIES_HEAP]);
	profile->totals.costs.of[METRIC_PEAK] = profile->timeline.now[SERIES_HEAP];
	profile->totals.costs.of[METRIC_MAPPED] = profile->timeline.now[SERIES_MAPPED];
	for (size_t i = 0; i < ledger->sites.count; i++)
		profile->stacks.items[i].trail.first = ledger->sites.items[i].heap.live;
	for (size_t i = 0; i < ledger->threads.count; i++) {
		struct thread_state *thread = &ledger->threads.items[i];

		profile->threads.items[i].costs.of[METRIC_PEAK] = thread->live_at_start =
			thread->live;
	}
	for (size_t i = 0; i < ledger->processes.count; i++) {
		struct costs *costs = &profile->processes.items[i].totals.costs;

		costs->of[METRIC_PEAK] = ledger->processes.items[i].live;
		costs->of[METRIC_MAPPED] = ledger->processes.items[i].mapped;
	}
}

void ledger_start_time(struct ledger *ledger)
{
	ledger->trails.step = NO_STEP;
	ledger->now_ns = ledger->profile->info->start_ns;
	timeline_init(&ledger->profile->timeline, ledger->now_ns);
	if (!ledger->profile->window.from_ns)
		open_window(ledger);
}

static void move_clock(struct ledger *ledger, uint64_t time_ns)
{
	const struct profile *profile = ledger->profile;
	uint64_t start_ns = ledger_window_start(profile), end_ns = ledger_window_end(profile);

	if (ledger->phase == BEFORE_WINDOW && time_ns > start_ns)
		open_window(ledger);
	if (ledger->phase == IN_WINDOW) {
		advance_timeline(ledger, MIN(time_ns, end_ns));
		if (time_ns > end_ns) {
			ledger->now_ns = end_ns;
			ledger_close_window(ledger);
		}
	}
	if (ledger->phase == IN_WINDOW)
		ledger->next_tick_ns = MIN(profile->timeline.last_point_end_ns, end_ns + 1);
	else
		ledger->next_tick_ns = ledger->phase == BEFORE_WINDOW ? start_ns + 1 : UINT64_MAX;
}

void ledger_tick(struct ledger *ledger, uint64_t time_ns)
{
	uint64_t now_ns = ledger->now_ns;

	while (ledger->probation.bytes && probation_next_end_ns(&ledger->probation) <= time_ns) {
		uint64_t end_ns = probation_next_end_ns(&ledger->probation);
		struct held_sample ended;

		// If that passes an edge of the window, none is left.
		move_clock(ledger, ledger->now_ns = end_ns);
		if (probation_end(&ledger->probation, end_ns, &ended))
			ledger_end_probation(ledger, ended);
	}
	ledger->now_ns = now_ns;
	move_clock(ledger, time_ns);
	ledger->next_tick_ns = MIN(ledger->next_tick_ns, probation_next_end_ns(&ledger->probation));
}

static bool is_among_last_exits(const struct ledger *ledger, uint64_t time_ns)
{
	return time_ns + LAST_EXITS_NS >= ledger->last_exit_ns;
}

void ledger_note_exit(struct ledger *ledger)
{
	size_t count = ledger->remnants.count;

	ledger->last_exit_ns = MAX(ledger->last_exit_ns, ledger->now_ns);
	// Waiting until half are too old keeps the cost of dropping them linear.
	if (!count || is_among_last_exits(ledger, ledger->remnants.items[count / 2].time_ns))
		return;
	ledger->remnants.count = 0;
	for (size_t i = 0; i < count; i++)
		if (is_among_last_exits(ledger, ledger->remnants.items[i].time_ns))
			vec_push(&ledger->remnants, ledger->remnants.items[i]);
}

void ledger_note_remnant(struct ledger *ledger, const struct block *block, struct estimate estimate)
{
	uint32_t *last = &ledger->extras.items[block->site].last_remnant;

	if (*last >= ledger->remnants.count || ledger->remnants.items[*last].site != block->site ||
	    ledger->remnants.items[*last].time_ns != ledger->now_ns) {
		*last = (uint32_t)ledger->remnants.count;
		vec_push(&ledger->remnants,
			 (struct remnant){.site = block->site, .time_ns = ledger->now_ns});
	}

	struct remnant *remnant = &ledger->remnants.items[*last];

	remnant->bytes += estimate.bytes;
	remnant->blocks += estimate.count;
	remnant->variance += estimate.variance;
	remnant->growth_variance += block->in_window ? estimate.variance : -estimate.variance;
	ledger->threads.items[block->thread].held_at_exit += estimate.bytes;
}

static void add_live(struct costs *costs, uint64_t bytes)
{
	costs->of[METRIC_LIVE] += bytes;
	costs->of[METRIC_GROWTH] += bytes;
}

static void set_live(struct costs *costs, uint64_t live, uint64_t live_at_start)
{
	costs->of[METRIC_LIVE] = live;
	costs->of[METRIC_GROWTH] = live - live_at_start;
}

static void add_remnants(struct ledger *ledger)
{
	struct profile *profile = ledger->profile;
	uint64_t most = 0;

	vec_for_each (remnant, &ledger->remnants) {
		if (!is_among_last_exits(ledger, remnant->time_ns))
			continue;
		add_live(&profile->stacks.items[remnant->site].costs, remnant->bytes);
		profile->stacks.items[remnant->site].live_blocks += remnant->blocks;
		add_live(&profile->totals.costs, remnant->bytes);
		if (!ledger->has_estimates)
			continue;

		struct variances *variances = &profile->stack_variances.items[remnant->site];

		variances->of[METRIC_LIVE] += remnant->variance;
		variances->of[METRIC_GROWTH] += remnant->growth_variance;
	}
	for (size_t i = 0; i < ledger->threads.count; i++) {
		const struct thread_state *thread = &ledger->threads.items[i];
		uint64_t exit_ns = profile->processes.items[thread->process].end_ns;

		if (!is_among_last_exits(ledger, exit_ns))
			continue;
		add_live(&profile->threads.items[i].costs, thread->held_at_exit);
		if (thread->held_at_exit > most) {
			most = thread->held_at_exit;
			profile->live_ns = exit_ns;
		}
	}
}

static void read_gauges(struct ledger *ledger)
{
	struct profile *profile = ledger->profile;
	uint64_t live_at_start = 0;

	for (uint32_t i = 0; i < ledger->sites.count; i++) {
		struct site *site = &ledger->sites.items[i];
		struct gauge *mapped = &ledger->extras.items[i].mapped;
		struct stack_costs *stack = &profile->stacks.items[i];

		ledger_save_own_peaks(ledger, i);
		gauge_move(&site->heap, ledger->heap_peaks, 0);
		gauge_move(mapped, ledger->mapped_peaks, 0);
		stack->costs.of[METRIC_PEAK] = site->heap.at_peak;
		stack->costs.of[METRIC_MAPPED] = mapped->at_peak;
		set_live(&stack->costs, site->heap.live, stack->trail.first);
		stack->costs.of[METRIC_COUNT] = site->count;
		stack->costs.of[METRIC_ALLOCATED] = site->allocated;
		stack->live_blocks = site->blocks;
		live_at_start += stack->trail.first;
	}
	for (size_t i = 0; i < ledger->threads.count; i++)
		set_live(&profile->threads.items[i].costs, ledger->threads.items[i].live,
			 ledger->threads.items[i].live_at_start);
	set_live(&profile->totals.costs, profile->timeline.now[SERIES_HEAP], live_at_start);
	profile->live_ns = ledger->now_ns;
	ledger_read_variances(ledger);
	ledger_read_habits(ledger);
	if (!ledger->running_processes)
		add_remnants(ledger);
}

void ledger_close_window(struct ledger *ledger)
{
	if (ledger->phase == BEFORE_WINDOW)
		open_window(ledger);
	ledger_end_probations(ledger, NULL);
	if (ledger->phase == IN_WINDOW)
		read_gauges(ledger);
	ledger_end_lives(ledger);
	ledger->phase = AFTER_WINDOW;
	trail_book_close(&ledger->trails);
	vec_for_each (entry, &ledger->trails.journal)
		trail_add(&ledger->profile->stacks.items[entry->cursor].trail,
			  journal_entry_point(entry));
	vec_free(&ledger->trails.journal);
}

void ledger_read(struct ledger *ledger)
{
	if (ledger->phase == IN_WINDOW)
		read_gauges(ledger);
	ledger_sum_processes(ledger);
	ledger_sum_variances(ledger);
}

bool ledger_has_wanted_age(struct ledger *ledger)
{
	const struct age_verdicts *ages = ledger->ages;
	uint64_t number = ledger->allocations++;

	return !ages->are_known || (number / 64 < ages->words.count &&
				    ages->words.items[number / 64] >> number % 64 & 1);
}

void ledger_note_birth(struct ledger *ledger, uint32_t block)
{
	if (ledger->ages->are_known)
		return;
	while (ledger->births.count <= block)
		vec_push(&ledger->births, (struct birth){0});
	ledger->births.items[block] = (struct birth){ledger->now_ns, ledger->allocations - 1};
}

void ledger_note_death(struct ledger *ledger, uint32_t block)
{
	const struct filter *filter = ledger->profile->filter;
	struct birth birth = ledger->births.items[block];
	uint64_t end_ns = MIN(ledger->now_ns, ledger_window_end(ledger->profile));
	uint64_t age_ns = excess_over(end_ns, birth.time_ns);

	if (age_ns < filter->min_age_ns || age_ns > (filter->max_age_ns ?: UINT64_MAX))
		return;
	while (ledger->ages->words.count <= birth.number / 64)
		vec_push(&ledger->ages->words, 0);
	ledger->ages->words.items[birth.number / 64] |= 1ULL << birth.number % 64;
}
