#include "profile/ledger_regrowth.h"
#include "profile/suppressions.h"
#include "trace/format.h"

#define UNJUDGED UINT32_MAX

enum {
	MAX_SPLIT_SITES = 400000, // with `splits_threads`, threads share sites past this many
	PREFETCH_EVENTS = 8,
};

struct ledger *ledger_new(struct profile *profile, struct age_verdicts *ages)
{
	const struct filter *filter = profile->filter;
	struct ledger *ledger = xmalloc(sizeof(*ledger));

	*ledger = (struct ledger){
		.profile = profile,
		.selection = {.filter = filter, .names = profile->recorded_names},
		.sample_bytes = profile->info->sample_bytes,
		.has_estimates = profile_has_estimates(profile),
		.picks_blocks = filter_picks_blocks(filter) || filter->splits_threads,
		.ages = filter_has_ages(filter) ? ages : NULL,
	};
	ledger_start_time(ledger);
	profile->regions.wanted_name = filter->region;
	if (filter->suppressions)
		vec_for_each (pattern, &filter->suppressions->patterns)
			vec_push(&profile->suppressed,
				 (struct suppression_hits){.pattern = *pattern});
	return ledger;
}

static uint32_t add_site(struct ledger *ledger, uint32_t stack, uint32_t thread,
			 uint32_t suppression)
{
	struct profile *profile = ledger->profile;

	vec_push(&profile->stacks,
		 (struct stack_costs){.stack = stack, .thread = thread, .suppressed = suppression});
	vec_push(&ledger->sites,
		 (struct site){.truncated = trace_stack(profile->recorded_names, stack).truncated});
	vec_push(&profile->habits, no_habits);
	vec_push(&ledger->extras, (struct site_extra){.suppression = suppression});
	if (profile->filter->splits_threads) {
		trail_book_add(&ledger->trails);
		vec_push(&profile->own_peaks, (struct own_peaks){0});
	}
	if (ledger->has_estimates) {
		vec_push(&profile->stack_variances, (struct variances){0});
		vec_push(&ledger->estimates, (struct site_estimate){0});
	}
	return (uint32_t)ledger->sites.count - 1;
}

static COLD uint32_t judge_stack(struct ledger *ledger, uint32_t stack, uint32_t fn)
{
	struct verdict verdict = selection_judge(&ledger->selection, stack, fn);

	while (ledger->site_of_stack.count <= stack)
		vec_push(&ledger->site_of_stack, UNJUDGED);
	if (!verdict.has_module || !verdict.has_function)
		return ledger->site_of_stack.items[stack] = NOT_SELECTED;
	return ledger->site_of_stack.items[stack] =
		       add_site(ledger, stack, NO_THREAD, verdict.suppression);
}

uint32_t ledger_site(struct ledger *ledger, uint32_t stack, uint32_t fn)
{
	if (stack < ledger->site_of_stack.count && ledger->site_of_stack.items[stack] != UNJUDGED)
		return ledger->site_of_stack.items[stack];
	return judge_stack(ledger, stack, fn);
}

uint32_t ledger_split_site(struct ledger *ledger, uint32_t shared, uint32_t thread)
{
	uint64_t key = (shared + 1ULL) << 32 | thread;
	const struct map_slot *known = map_find(&ledger->site_of_thread, key);

	if (known)
		return (uint32_t)known->value;
	if (ledger->site_of_thread.count == MAX_SPLIT_SITES) {
		ledger->profile->threads.items[thread].shares_stacks = true;
		return shared;
	}

	uint32_t site = add_site(ledger, ledger->profile->stacks.items[shared].stack, thread,
				 ledger->extras.items[shared].suppression);

	map_slot(&ledger->site_of_thread, key)->value = site;
	return site;
}

static __attribute__((noinline)) uint32_t pick_site(struct ledger *ledger, uint32_t thread,
						    const struct trace_event *event)
{
	const struct profile *profile = ledger->profile;
	const struct filter *filter = profile->filter;
	bool is_block = event->type <= TRACE_REALLOC;

	if ((is_block && ledger->ages && !ledger_has_wanted_age(ledger)) ||
	    (filter->tid && filter->tid != event->tid) ||
	    (filter->region && !profile->regions.wanted_open) ||
	    (event->type != TRACE_SAMPLE &&
	     (event->size < filter->min_size || event->size > (filter->max_size ?: UINT64_MAX))))
		return NOT_SELECTED;

	uint32_t site = ledger_site(ledger, event->stack, event->fn);

	return site != NOT_SELECTED && filter->splits_threads
		       ? ledger_split_site(ledger, site, thread)
		       : site;
}

// The site that pays for an event, or NOT_SELECTED.
static inline uint32_t select_site(struct ledger *ledger, uint32_t thread,
				   const struct trace_event *event)
{
	if (!ledger->processes.items[ledger->threads.items[thread].process].selected ||
	    ledger->phase == AFTER_WINDOW)
		return NOT_SELECTED;
	return ledger->picks_blocks ? pick_site(ledger, thread, event)
				    : ledger_site(ledger, event->stack, event->fn);
}

static inline struct totals *totals_of(struct ledger *ledger, uint32_t process)
{
	return &ledger->profile->processes.items[process].totals;
}

static inline void charge_thread(struct ledger *ledger, uint32_t thread, enum metric metric,
				 uint64_t amount)
{
	ledger->profile->threads.items[thread].costs.of[metric] += amount;
	ledger->profile->totals.costs.of[metric] += amount;
}

static inline void charge(struct ledger *ledger, uint32_t site, uint32_t thread, enum metric metric,
			  uint64_t amount)
{
	ledger->profile->stacks.items[site].costs.of[metric] += amount;
	charge_thread(ledger, thread, metric, amount);
}

static inline bool raise_peak(struct costs *costs, enum metric metric, uint64_t live)
{
	if (live <= costs->of[metric])
		return false;
	costs->of[metric] = live;
	return true;
}

static inline void tell_listener(struct ledger *ledger, const struct block *block,
				 struct estimate estimate, bool allocated)
{
	if (ledger->listener && block->in_window)
		ledger_tell_change(ledger, block, estimate, allocated);
}

// The changes, in bytes and in blocks, are in two's complement.
static inline void move_live(struct ledger *ledger, uint32_t site_index, uint32_t thread_index,
			     uint64_t change, uint64_t blocks, bool allocated)
{
	struct site *site = &ledger->sites.items[site_index];
	struct thread_state *thread = &ledger->threads.items[thread_index];
	struct process_state *process = &ledger->processes.items[thread->process];
	const struct filter *filter = ledger->profile->filter;

	gauge_move(&site->heap, ledger->heap_peaks, change);
	site->blocks += blocks;
	site->moments -= (wide)(int64_t)blocks * (int64_t)ledger->now_ns;
	thread->live += change;
	process->live += change;
	if (filter->splits_threads) {
		ledger_save_own_peaks(ledger, site_index);
		trail_book_set(&ledger->trails, site_index, site->heap.live);
	}
	if (!process->life && allocated && filter->keeps_lives)
		ledger_begin_life(ledger, thread->process);
	if (process->life)
		open_life_move(process->life, ledger->now_ns, site_index, &site->in_life, change,
			       allocated, ledger->is_resizing);
}

void ledger_move_live(struct ledger *ledger, uint32_t site, uint32_t thread, uint64_t bytes,
		      uint64_t blocks, bool allocated)
{
	move_live(ledger, site, thread, bytes, blocks, allocated);
	timeline_raise(&ledger->profile->timeline, SERIES_HEAP, bytes);
}

// Takes a selected block, already removed from its table, out of the live bytes.
static inline struct estimate drop_block(struct ledger *ledger, uint32_t index,
					 const struct block *block)
{
	struct estimate estimate = ledger->has_estimates ? ledger_estimate_gone(ledger, block)
							 : (struct estimate){block->size, 1, 0};

	if (ledger->births.count)
		ledger_note_death(ledger, index);
	if (ledger->region_sets.count)
		ledger_leave_regions(ledger, block, estimate);
	move_live(ledger, block->site, block->thread, -estimate.bytes, -estimate.count, false);
	timeline_lower(&ledger->profile->timeline, SERIES_HEAP, estimate.bytes);
	return estimate;
}

static COLD void count_earlier_free(struct ledger *ledger, uint32_t process)
{
	if (ledger->phase != IN_WINDOW || !ledger->processes.items[process].selected)
		return;
	totals_of(ledger, process)->earlier_frees++;
}

// An unknown block was inherited, made before the recording or not selected, and changes nothing.
static inline bool free_block(struct ledger *ledger, uint32_t process, uint64_t addr)
{
	struct address_space *space = ledger->last.space;
	uint32_t *link = block_find(&space->blocks, &ledger->pool, addr);

	if (!link) {
		if (space->has_earlier_blocks)
			count_earlier_free(ledger, process);
		if (space->has_earlier_blocks || space->has_inherited_blocks)
			ledger_note_earlier_free(ledger, process);
		return false;
	}

	uint32_t index = *link;
	const struct block *block = block_remove(&space->blocks, &ledger->pool, link);

	if (block->site == NOT_SELECTED)
		return false;

	struct thread_state *owner = &ledger->threads.items[block->thread];
	struct estimate estimate = drop_block(ledger, index, block);

	tell_listener(ledger, block, estimate, false);
	if (ledger->phase != IN_WINDOW)
		return false;
	ledger->profile->threads.items[block->thread].frees += estimate.count;
	// Across a pause, or between samples, the thread may have allocated without a record of it.
	if (owner->last_block != index) {
		note_replacement(ledger, owner, block);
	} else if (TAKE(owner->last_block, NO_BLOCK) && owner->last_pause == ledger->pauses &&
		   !ledger->has_estimates) {
		charge(ledger, block->site, block->thread, METRIC_TEMPORARY, 1);
		if (ledger->region_sets.count)
			ledger_charge_regions(ledger, block, METRIC_TEMPORARY, 1, 0);
	}
	return true;
}

static COLD void forget_block(struct ledger *ledger, struct address_space *space, uint32_t *link)
{
	uint32_t index = *link;
	const struct block *block = block_remove(&space->blocks, &ledger->pool, link);

	if (block->site != NOT_SELECTED)
		tell_listener(ledger, block, drop_block(ledger, index, block), false);
}

static inline void count_allocation(struct ledger *ledger, uint32_t site, uint32_t thread_index,
				    uint64_t size, struct estimate estimate)
{
	struct profile *profile = ledger->profile;
	struct habits *habits = &profile->habits.items[site];
	struct size_class *class = &profile->sizes[size_class_of(size)];
	uint64_t bytes = estimate.bytes + estimate.held_back;

	ledger->sites.items[site].count += estimate.count;
	ledger->sites.items[site].allocated += bytes;
	charge_thread(ledger, thread_index, METRIC_COUNT, estimate.count);
	charge_thread(ledger, thread_index, METRIC_ALLOCATED, bytes);
	profile->truncated_calls += ledger->sites.items[site].truncated * estimate.count;
	class->allocations += estimate.count;
	class->bytes += bytes;
	habits->smallest = MIN(habits->smallest, size);
	habits->largest = MAX(habits->largest, size);
	habits->most_blocks = MAX(habits->most_blocks, ledger->sites.items[site].blocks);
	ledger_raise_peaks(ledger, thread_index);
}

void ledger_raise_peaks(struct ledger *ledger, uint32_t thread_index)
{
	struct profile *profile = ledger->profile;
	const struct thread_state *thread = &ledger->threads.items[thread_index];

	// A thread's live bytes, or its process's, can reach a new high without the other's.
	raise_peak(&profile->threads.items[thread_index].costs, METRIC_PEAK, thread->live);
	raise_peak(&totals_of(ledger, thread->process)->costs, METRIC_PEAK,
		   ledger->processes.items[thread->process].live);
	if (!ledger->is_past_peak &&
	    raise_peak(&profile->totals.costs, METRIC_PEAK, profile->timeline.now[SERIES_HEAP])) {
		ledger->heap_peaks++;
		profile->peak_ns = ledger->now_ns;
	}
}

static inline bool allocate(struct ledger *ledger, uint32_t thread_index,
			    const struct trace_event *event)
{
	struct thread_state *thread = &ledger->threads.items[thread_index];
	struct address_space *space = ledger->last.space;
	uint32_t site = select_site(ledger, thread_index, event);
	bool in_window = ledger->phase == IN_WINDOW;

	thread->last_block = NO_BLOCK;
	thread->has_replaced = false;
	thread->last_pause = ledger->pauses;
	// Where there are earlier blocks, one that is not selected must not be taken for one of
	// them.
	if (!event->addr ||
	    (site == NOT_SELECTED && (!space->has_earlier_blocks || ledger->phase == AFTER_WINDOW)))
		return false;

	uint32_t *stale = block_find(&space->blocks, &ledger->pool, event->addr);

	if (stale) // its free was never seen
		forget_block(ledger, space, stale);

	struct block *block = block_add(&space->blocks, &ledger->pool, event->addr);

	block->size = event->size;
	block->thread = thread_index;
	block->site = site;
	block->loss = BLOCK_REACHABLE;
	block->in_window = in_window;
	block->rounds_up = false;
	if (site == NOT_SELECTED)
		return false;

	struct estimate estimate = ledger->has_estimates
					   ? ledger_estimate_new(ledger, block, event->sample_bytes)
					   : (struct estimate){event->size, 1, 0};

	if (ledger->profile->habits.items[site].latest.process != thread->process)
		ledger_note_process(ledger, site, thread->process);
	if (ledger->ages)
		ledger_note_birth(ledger, block_index(&ledger->pool, block));
	if (ledger->profile->regions.visit_count)
		ledger_enter_regions(ledger, block, estimate);
	move_live(ledger, site, thread_index, estimate.bytes, estimate.count, true);
	timeline_raise(&ledger->profile->timeline, SERIES_HEAP, estimate.bytes);
	if (!in_window)
		return false;
	thread->last_block = block_index(&ledger->pool, block);
	tell_listener(ledger, block, estimate, true);
	count_allocation(ledger, site, thread_index, event->size, estimate);
	return true;
}

static COLD bool unmap(struct ledger *ledger, struct address_space *space, uint64_t start,
		       uint64_t end)
{
	bool any = false;

	for (struct mapping cut; mappings_cut(&space->mappings, start, end, &cut); any = true) {
		uint64_t size = cut.end - cut.start;

		ledger_save_own_peaks(ledger, cut.site);
		gauge_move(&ledger->extras.items[cut.site].mapped, ledger->mapped_peaks, -size);
		ledger->processes.items[cut.process].mapped -= size;
		timeline_lower(&ledger->profile->timeline, SERIES_MAPPED, size);
	}
	return any && ledger->phase == IN_WINDOW;
}

// The kernel maps whole pages. The break, which moves by bytes, is counted by bytes.
static uint64_t range_end(const struct profile *profile, const struct trace_event *event)
{
	const char *function = trace_string(profile->recorded_names, event->fn);
	uint64_t page = function && strstr(function, "brk") ? 1 : MAX(profile->info->page_size, 1);

	return MAX(event->addr, event->addr + roundup(event->size, page));
}

static COLD bool map(struct ledger *ledger, uint32_t thread, const struct trace_event *event)
{
	struct profile *profile = ledger->profile;
	uint32_t process_index = ledger->threads.items[thread].process;
	struct process_state *process = &ledger->processes.items[process_index];
	struct totals *totals = totals_of(ledger, process_index);
	uint32_t site = select_site(ledger, thread, event);
	uint64_t end = range_end(profile, event), size = end - event->addr;

	unmap(ledger, process->space, event->addr, end); // MAP_FIXED replaces what was there
	if (site == NOT_SELECTED)
		return false;
	mappings_add(&process->space->mappings,
		     (struct mapping){event->addr, end, site, process_index});
	ledger_save_own_peaks(ledger, site);
	gauge_move(&ledger->extras.items[site].mapped, ledger->mapped_peaks, size);
	process->mapped += size;

	uint64_t all = timeline_raise(&profile->timeline, SERIES_MAPPED, size);

	if (ledger->phase != IN_WINDOW)
		return false;
	totals->mappings++;
	totals->mapped_bytes += size;
	raise_peak(&totals->costs, METRIC_MAPPED, process->mapped);
	ledger->mapped_peaks += raise_peak(&profile->totals.costs, METRIC_MAPPED, all);
	return true;
}

static bool count_sample(struct ledger *ledger, uint32_t thread, const struct trace_event *event)
{
	uint32_t site =
		ledger->phase == IN_WINDOW ? select_site(ledger, thread, event) : NOT_SELECTED;

	if (site == NOT_SELECTED)
		return false;
	charge(ledger, site, thread, METRIC_SAMPLES, 1);
	ledger_charge_regions(ledger, NULL, METRIC_SAMPLES, 1, 0);
	ledger->profile->truncated_calls += ledger->sites.items[site].truncated;
	return true;
}

void ledger_empty_space(struct ledger *ledger, struct address_space *space, bool blocks_leak)
{
	for (uint32_t *link = space->blocks.buckets; space->blocks.count; link += !*link) {
		uint32_t index = *link;

		if (!index)
			continue;

		const struct block *block = block_remove(&space->blocks, &ledger->pool, link);

		if (block->site == NOT_SELECTED)
			continue;

		struct estimate estimate = drop_block(ledger, index, block);

		if (!blocks_leak)
			tell_listener(ledger, block, estimate, false);
		if (blocks_leak && block->in_window)
			ledger_count_leak(ledger, block, estimate);
		if (blocks_leak && ledger->phase == IN_WINDOW)
			ledger_note_remnant(ledger, block, estimate);
		if (blocks_leak && block->in_window)
			ledger_bequeath(ledger, *block);
	}
	free(space->blocks.buckets);
	unmap(ledger, space, 0, UINT64_MAX);
}

static bool apply_call(struct ledger *ledger, uint32_t thread, struct trace_event *event)
{
	uint32_t process = ledger->last.process;

	if (event->type == TRACE_ALLOC)
		return allocate(ledger, thread, event);
	if (event->type == TRACE_FREE)
		return free_block(ledger, process, event->addr);
	if (event->type == TRACE_MMAP)
		return map(ledger, thread, event);
	if (event->type == TRACE_MUNMAP)
		return unmap(ledger, ledger->last.space, event->addr,
			     range_end(ledger->profile, event));
	if (event->type == TRACE_SAMPLE)
		return count_sample(ledger, thread, event);

	ledger->is_resizing = true;

	bool freed = free_block(ledger, process, event->old_addr);
	uint64_t old_size = freed ? block_last_removed(&ledger->pool)->size : 0;

	ledger->is_resizing = false;
	if (allocate(ledger, thread, event)) {
		if (freed)
			note_realloc(ledger, thread, old_size);
		return true;
	}
	if (freed) {
		event->type = TRACE_FREE;
		event->addr = event->old_addr;
	}
	return freed;
}

static __attribute__((noinline)) bool apply_other(struct ledger *ledger,
						  const struct trace_event *event)
{
	struct profile *profile = ledger->profile;

	if (event->type == TRACE_REGION && !event->region.start &&
	    !strcmp(event->region.name, TRACE_END_OF_TESTS)) {
		ledger_end_tests(ledger, event);
	} else if (event->type == TRACE_REGION) {
		size_t were_open = profile->regions.open.count;

		regions_mark(&profile->regions, event);
		ledger->pauses += were_open && !profile->regions.open.count &&
				  (profile->info->flags & TRACE_HAS_REGIONS);
	} else if (event->type == TRACE_SUMMARY) {
		ledger_apply_summary_mark(ledger, event);
	} else if (event->type == TRACE_UNCERTAINTY) {
		ledger_apply_uncertainty(ledger, event);
	} else if (event->type != TRACE_LOST && !ledger_apply_process_event(ledger, event)) {
		return false;
	}
	return ledger->phase == IN_WINDOW;
}

static void switch_thread(struct ledger *ledger, const struct trace_event *event)
{
	uint32_t thread = ledger_find_thread(ledger, event);
	uint32_t process = ledger->threads.items[thread].process;

	ledger->last = (__typeof__(ledger->last)){
		true,   event->pid, event->tid,
		thread, process,    ledger->processes.items[process].space};
}

bool ledger_apply(struct ledger *ledger, struct trace_event *event)
{
	if (event->time_ns >= ledger->next_tick_ns)
		ledger_tick(ledger, event->time_ns);
	ledger->now_ns = event->time_ns;
	if (event->type > TRACE_SAMPLE)
		return apply_other(ledger, event);
	if (!ledger->last.valid || ledger->last.pid != event->pid || ledger->last.tid != event->tid)
		switch_thread(ledger, event);
	return apply_call(ledger, ledger->last.thread, event);
}

// Guesses that a later event is in the same address space as the last.
static inline void expect_event(const struct ledger *ledger, const struct trace_event *event)
{
	if (ledger->last.valid && ledger->last.space->blocks.capacity)
		prefetch(block_bucket(&ledger->last.space->blocks, event->addr));
}

__attribute__((flatten)) void ledger_apply_all(struct ledger *ledger, struct trace_event *events,
					       size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (i + PREFETCH_EVENTS < count)
			expect_event(ledger, &events[i + PREFETCH_EVENTS]);
		ledger_apply(ledger, &events[i]);
	}
}

bool ledger_is_in_window(const struct ledger *ledger)
{
	return ledger->phase == IN_WINDOW;
}

bool ledger_has_too_many_processes(const struct ledger *ledger)
{
	return ledger->processes.count > MAX_PROCESSES;
}

void ledger_finish(struct ledger *ledger)
{
	struct profile *profile = ledger->profile;

	ledger_tick(ledger, ledger->now_ns = profile->outcome->end_ns);
	ledger_presume_kills(ledger);
	ledger_close_window(ledger);
	ledger_end_processes(ledger);
	regions_finish(&profile->regions, profile->outcome->end_ns);
	ledger_finish_findings(ledger);
	ledger_finish_holders(ledger);
	ledger_read(ledger);
	selection_free(&ledger->selection);
	vec_free(&ledger->site_of_stack);
	vec_free(&ledger->sites);
	vec_free(&ledger->extras);
	vec_free(&ledger->estimates);
	vec_free(&ledger->processes);
	vec_free(&ledger->threads);
	vec_free(&ledger->pool.blocks);
	vec_free(&ledger->remnants);
	vec_free(&ledger->ended);
	map_free(&ledger->text_by_hash);
	vec_free(&ledger->births);
	vec_free(&ledger->region_sets);
	vec_free(&ledger->samples);
	vec_free(&ledger->probation.samples);
	highest_free(&ledger->rss);
	trail_book_free(&ledger->trails);
	map_free(&ledger->site_of_thread);
	map_free(&ledger->process_of_pid);
	map_free(&ledger->thread_of_id);
	map_free(&ledger->failure_of_stack);
	free(ledger);
}
