#include "profile/ledger.h"

#include "profile/suppressions.h"

// Keeps a rare case out of the loop over events.
#define COLD __attribute__((noinline, cold))

#define UNJUDGED UINT32_MAX
#define NO_BLOCK UINT32_MAX
#define NOT_SELECTED (UINT32_MAX - 1)

void ledger_init(struct ledger *ledger, struct profile *profile)
{
	const struct filter *filter = profile->filter;

	*ledger = (struct ledger){
		.profile = profile,
		.selection = {.filter = filter, .names = profile->names},
	};
	timeline_init(&profile->timeline, profile->info->start_ns);
	profile->peak_ns = profile->info->start_ns;
	profile->regions.wanted_name = filter->region;
	if (filter->suppressions)
		vec_for_each (pattern, &filter->suppressions->patterns)
			vec_push(&profile->suppressed,
				 (struct suppression_hits){.pattern = *pattern});
}

static inline void gauge_move(struct gauge *gauge, uint64_t peak_number, uint64_t change)
{
	if (gauge->peak_number != peak_number) {
		gauge->peak_number = peak_number;
		gauge->at_peak = gauge->live;
	}
	gauge->live += change;
}

static COLD uint32_t judge_stack(struct ledger *ledger, uint32_t stack)
{
	struct profile *profile = ledger->profile;
	struct verdict verdict = selection_judge(&ledger->selection, stack);

	while (ledger->site_of_stack.count <= stack)
		vec_push(&ledger->site_of_stack, UNJUDGED);
	if (!verdict.has_module || !verdict.has_function)
		return ledger->site_of_stack.items[stack] = NOT_SELECTED;
	vec_push(&profile->stacks, (struct stack_costs){.stack = stack});
	vec_push(&ledger->sites,
		 (struct site){.suppression = verdict.suppression,
			       .truncated = trace_stack(profile->names, stack).truncated});
	return ledger->site_of_stack.items[stack] = (uint32_t)ledger->sites.count - 1;
}

// The site that pays for an event, or NOT_SELECTED.
static inline uint32_t select_site(struct ledger *ledger, uint32_t process,
				   const struct trace_event *event)
{
	const struct profile *profile = ledger->profile;
	const struct filter *filter = profile->filter;
	uint32_t stack = event->stack;

	if (!ledger->processes.items[process].selected ||
	    (filter->tid && filter->tid != event->tid) ||
	    (filter->region && !profile->regions.wanted_open))
		return NOT_SELECTED;
	if (stack < ledger->site_of_stack.count && ledger->site_of_stack.items[stack] != UNJUDGED)
		return ledger->site_of_stack.items[stack];
	return judge_stack(ledger, stack);
}

static inline struct totals *totals_of(struct ledger *ledger, uint32_t process)
{
	return &ledger->profile->processes.items[process].totals;
}

static inline void charge(struct ledger *ledger, uint32_t site, uint32_t process,
			  enum metric metric, uint64_t amount)
{
	ledger->profile->stacks.items[site].costs.of[metric] += amount;
	totals_of(ledger, process)->costs.of[metric] += amount;
	ledger->profile->totals.costs.of[metric] += amount;
}

static inline bool raise_peak(struct totals *totals, enum metric metric, uint64_t live)
{
	if (live <= totals->costs.of[metric])
		return false;
	totals->costs.of[metric] = live;
	return true;
}

static inline void tell_listener(struct ledger *ledger, struct block block, bool allocated)
{
	if (ledger->listener)
		ledger->listener(ledger->listener_context,
				 ledger->profile->stacks.items[block.site].stack, block.size,
				 allocated);
}

static inline struct block drop_block(struct ledger *ledger, uint64_t index)
{
	struct block block = ledger->blocks.items[index];

	gauge_move(&ledger->sites.items[block.site].heap, ledger->heap_peaks, -block.size);
	ledger->processes.items[ledger->threads.items[block.thread].process].live -= block.size;
	timeline_lower(&ledger->profile->timeline, SERIES_HEAP, block.size);
	vec_push(&ledger->spare_blocks, (uint32_t)index);
	return block;
}

// An unknown block was inherited, made before the recording or not selected, and changes nothing.
static inline bool free_block(struct ledger *ledger, struct address_space *space, uint64_t addr)
{
	struct map_slot *slot = map_find(&space->blocks, addr);

	if (!slot)
		return false;

	uint64_t index = slot->value;
	struct block block = drop_block(ledger, index);
	const struct thread *owner = &ledger->threads.items[block.thread];

	map_remove_slot(&space->blocks, slot);
	totals_of(ledger, owner->process)->frees++;
	// Across a pause, the thread may have allocated without a record of it.
	charge(ledger, block.site, owner->process, METRIC_TEMPORARY,
	       (owner->last_block == index) & (owner->last_pause == ledger->pauses));
	tell_listener(ledger, block, false);
	return true;
}

static inline void store_block(struct ledger *ledger, struct address_space *space, uint64_t addr,
			       struct block block)
{
	size_t known = space->blocks.count;
	struct map_slot *slot = map_slot(&space->blocks, addr);

	if (space->blocks.count == known) // its free was never seen
		tell_listener(ledger, drop_block(ledger, slot->value), false);
	if (ledger->spare_blocks.count) {
		slot->value = ledger->spare_blocks.items[--ledger->spare_blocks.count];
		ledger->blocks.items[slot->value] = block;
	} else {
		slot->value = ledger->blocks.count;
		vec_push(&ledger->blocks, block);
	}
	ledger->threads.items[block.thread].last_block = (uint32_t)slot->value;
	tell_listener(ledger, block, true);
}

static inline bool allocate(struct ledger *ledger, uint32_t thread_index,
			    const struct trace_event *event)
{
	struct profile *profile = ledger->profile;
	struct thread *thread = &ledger->threads.items[thread_index];
	struct process_state *process = &ledger->processes.items[thread->process];
	uint32_t site = select_site(ledger, thread->process, event);
	uint64_t size = event->size;

	thread->last_block = NO_BLOCK;
	thread->last_pause = ledger->pauses;
	if (site == NOT_SELECTED || !event->addr)
		return false;
	store_block(ledger, process->space, event->addr, (struct block){size, site, thread_index});
	charge(ledger, site, thread->process, METRIC_COUNT, 1);
	charge(ledger, site, thread->process, METRIC_ALLOCATED, size);
	profile->truncated_calls += ledger->sites.items[site].truncated;

	struct size_class *class =
		&profile->sizes[64 - __builtin_clzll(MAX(size, 1 << FIRST_SIZE_CLASS) - 1)];

	class->allocations++;
	class->bytes += size;

	gauge_move(&ledger->sites.items[site].heap, ledger->heap_peaks, size);
	raise_peak(totals_of(ledger, thread->process), METRIC_PEAK, process->live += size);
	if (raise_peak(&profile->totals, METRIC_PEAK,
		       timeline_raise(&profile->timeline, SERIES_HEAP, size))) {
		ledger->heap_peaks++;
		profile->peak_ns = event->time_ns;
	}
	return true;
}

static COLD bool unmap(struct ledger *ledger, struct address_space *space, uint64_t start,
		       uint64_t end)
{
	bool any = false;

	for (struct mapping cut; mappings_cut(&space->mappings, start, end, &cut); any = true) {
		uint64_t size = cut.end - cut.start;

		gauge_move(&ledger->sites.items[cut.site].mapped, ledger->mapped_peaks, -size);
		ledger->processes.items[cut.process].mapped -= size;
		timeline_lower(&ledger->profile->timeline, SERIES_MAPPED, size);
	}
	return any;
}

// The kernel maps whole pages. The break, which moves by bytes, is counted by bytes.
static uint64_t range_end(const struct profile *profile, const struct trace_event *event)
{
	const char *function = trace_string(profile->names, event->fn);
	uint64_t page = function && strstr(function, "brk") ? 1 : MAX(profile->info->page_size, 1);

	return MAX(event->addr, event->addr + roundup(event->size, page));
}

static COLD bool map(struct ledger *ledger, uint32_t process_index, const struct trace_event *event)
{
	struct profile *profile = ledger->profile;
	struct process_state *process = &ledger->processes.items[process_index];
	struct totals *totals = totals_of(ledger, process_index);
	uint32_t site = select_site(ledger, process_index, event);
	uint64_t end = range_end(profile, event), size = end - event->addr;

	unmap(ledger, process->space, event->addr, end); // MAP_FIXED replaces what was there
	if (site == NOT_SELECTED)
		return false;
	mappings_add(&process->space->mappings,
		     (struct mapping){event->addr, end, site, process_index});
	totals->mappings++;
	totals->mapped_bytes += size;
	gauge_move(&ledger->sites.items[site].mapped, ledger->mapped_peaks, size);
	raise_peak(totals, METRIC_MAPPED, process->mapped += size);
	ledger->mapped_peaks += raise_peak(&profile->totals, METRIC_MAPPED,
					   timeline_raise(&profile->timeline, SERIES_MAPPED, size));
	return true;
}

static bool count_sample(struct ledger *ledger, uint32_t process, const struct trace_event *event)
{
	uint32_t site = select_site(ledger, process, event);

	if (site == NOT_SELECTED)
		return false;
	charge(ledger, site, process, METRIC_SAMPLES, 1);
	ledger->profile->truncated_calls += ledger->sites.items[site].truncated;
	return true;
}

static void count_leak(struct ledger *ledger, struct block block)
{
	uint32_t process = ledger->threads.items[block.thread].process;
	uint32_t suppression = ledger->sites.items[block.site].suppression;
	struct totals *totals = totals_of(ledger, process);

	if (!suppression) {
		charge(ledger, block.site, process, METRIC_LEAKED, block.size);
		totals->leaked_allocations++;
		return;
	}

	struct suppression_hits *hits = &ledger->profile->suppressed.items[suppression - 1];

	hits->allocations++;
	hits->bytes += block.size;
	totals->suppressed_allocations++;
	totals->suppressed_bytes += block.size;
}

void ledger_empty_space(struct ledger *ledger, struct address_space *space, bool blocks_leak)
{
	map_for_each (slot, &space->blocks) {
		struct block block = drop_block(ledger, slot->value);

		if (blocks_leak)
			count_leak(ledger, block);
		else
			tell_listener(ledger, block, false);
	}
	map_free(&space->blocks);
	unmap(ledger, space, 0, UINT64_MAX);
	timeline_lower(&ledger->profile->timeline, SERIES_RSS, space->rss);
}

static bool apply_call(struct ledger *ledger, uint32_t thread, struct trace_event *event)
{
	uint32_t process = ledger->threads.items[thread].process;
	struct address_space *space = ledger->processes.items[process].space;

	if (event->type == TRACE_ALLOC)
		return allocate(ledger, thread, event);
	if (event->type == TRACE_FREE)
		return free_block(ledger, space, event->addr);
	if (event->type == TRACE_MMAP)
		return map(ledger, process, event);
	if (event->type == TRACE_MUNMAP)
		return unmap(ledger, space, event->addr, range_end(ledger->profile, event));
	if (event->type == TRACE_SAMPLE)
		return count_sample(ledger, process, event);

	bool freed = free_block(ledger, space, event->old_addr);

	if (allocate(ledger, thread, event))
		return true;
	if (freed) {
		event->type = TRACE_FREE;
		event->addr = event->old_addr;
	}
	return freed;
}

bool ledger_apply(struct ledger *ledger, struct trace_event *event)
{
	struct profile *profile = ledger->profile;

	timeline_advance(&profile->timeline, event->time_ns);
	if (event->type <= TRACE_SAMPLE) {
		if (!ledger->last.valid || ledger->last.pid != event->pid ||
		    ledger->last.tid != event->tid)
			ledger->last = (__typeof__(ledger->last)){
				true, event->pid, event->tid, ledger_find_thread(ledger, event)};
		return apply_call(ledger, ledger->last.thread, event);
	}
	if (event->type == TRACE_REGION) {
		size_t were_open = profile->regions.open.count;

		regions_mark(&profile->regions, event, &profile->totals.costs);
		ledger->pauses += were_open && !profile->regions.open.count &&
				  (profile->info->flags & TRACE_HAS_REGIONS);
		return true;
	}
	return event->type == TRACE_LOST || ledger_apply_process_event(ledger, event);
}

__attribute__((flatten)) void ledger_apply_all(struct ledger *ledger, struct trace_event *events,
					       size_t count)
{
	for (size_t i = 0; i < count; i++)
		ledger_apply(ledger, &events[i]);
}

void ledger_finish(struct ledger *ledger)
{
	struct profile *profile = ledger->profile;

	timeline_advance(&profile->timeline, profile->outcome->end_ns);
	ledger_end_processes(ledger);
	regions_finish(&profile->regions, profile->outcome->end_ns, &profile->totals.costs);
	for (size_t i = 0; i < ledger->sites.count; i++) {
		struct site *site = &ledger->sites.items[i];

		gauge_move(&site->heap, ledger->heap_peaks, 0);
		gauge_move(&site->mapped, ledger->mapped_peaks, 0);
		profile->stacks.items[i].costs.of[METRIC_PEAK] = site->heap.at_peak;
		profile->stacks.items[i].costs.of[METRIC_MAPPED] = site->mapped.at_peak;
	}
	selection_free(&ledger->selection);
	vec_free(&ledger->site_of_stack);
	vec_free(&ledger->sites);
	vec_free(&ledger->processes);
	vec_free(&ledger->threads);
	vec_free(&ledger->blocks);
	vec_free(&ledger->spare_blocks);
	map_free(&ledger->process_of_pid);
	map_free(&ledger->thread_of_id);
}
