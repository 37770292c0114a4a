// Each region's own figures. A block belongs to the regions that were open when it was allocated,
// whenever it is freed or lost.
#include <math.h>

#include "profile/ledger_state.h"

static region_set set_of(const struct ledger *ledger, const struct block *block)
{
	uint32_t index = block_index(&ledger->pool, block);

	return index < ledger->region_sets.count ? ledger->region_sets.items[index] : 0;
}

static void note_peak(struct region *region)
{
	region->costs.of[METRIC_PEAK] = region->live;
	region->variances.of[METRIC_PEAK] = fmax(region->live_variance, 0);
}

static void note_thread(const struct ledger *ledger, struct region *region, uint32_t thread)
{
	const struct thread_state *threads = ledger->threads.items;

	if (region->costs.of[METRIC_COUNT] && thread != region->last_thread)
		region->is_threaded |=
			threads[thread].process == threads[region->last_thread].process;
	region->last_thread = thread;
}

static void raise_region(const struct ledger *ledger, struct region *region, uint64_t bytes)
{
	region->live += bytes;
	if (ledger->phase == IN_WINDOW && region->live > region->costs.of[METRIC_PEAK])
		note_peak(region);
}

void ledger_raise_regions(struct ledger *ledger, const struct block *block, uint64_t bytes)
{
	region_set set = set_of(ledger, block);

	for (struct region *region; (region = regions_next_in(&ledger->profile->regions, &set));)
		raise_region(ledger, region, bytes);
}

void ledger_enter_regions(struct ledger *ledger, const struct block *block,
			  struct estimate estimate)
{
	struct regions *regions = &ledger->profile->regions;
	region_set set = regions_open_set(regions);
	double size = (double)MAX(block->size, 1);

	while (ledger->region_sets.count < ledger->pool.blocks.count)
		vec_push(&ledger->region_sets, 0);
	ledger->region_sets.items[block_index(&ledger->pool, block)] = set;
	for (struct region *region; (region = regions_next_in(regions, &set));) {
		region->live_variance += estimate.variance;
		raise_region(ledger, region, estimate.bytes);
		if (!block->in_window)
			continue;
		note_thread(ledger, region, block->thread);
		region->costs.of[METRIC_COUNT] += estimate.count;
		region->variances.of[METRIC_COUNT] += estimate.variance / (size * size);
		region->costs.of[METRIC_ALLOCATED] += estimate.bytes + estimate.held_back;
		region->variances.of[METRIC_ALLOCATED] += estimate.variance;
	}
}

void ledger_leave_regions(struct ledger *ledger, const struct block *block,
			  struct estimate estimate)
{
	region_set set = set_of(ledger, block);

	for (struct region *region; (region = regions_next_in(&ledger->profile->regions, &set));) {
		region->live -= estimate.bytes;
		region->live_variance -= estimate.variance;
	}
}

void ledger_charge_regions(struct ledger *ledger, const struct block *block, enum metric metric,
			   uint64_t amount, double variance)
{
	struct regions *regions = &ledger->profile->regions;
	region_set set = block ? set_of(ledger, block) : regions_open_set(regions);

	for (struct region *region; (region = regions_next_in(regions, &set));) {
		region->costs.of[metric] += amount;
		region->variances.of[metric] += variance;
	}
}

void ledger_restart_region_peaks(struct ledger *ledger)
{
	note_peak(&ledger->profile->regions.unnamed);
	vec_for_each (region, &ledger->profile->regions.list)
		note_peak(region);
}

// Python frees nearly everything as it shuts down, so what the process holds now counts as live at
// exit. A leak check is yet to name its lost blocks, so there they must stay.
void ledger_end_tests(struct ledger *ledger, const struct trace_event *event)
{
	if (ledger->profile->info->flags & TRACE_HAS_LEAK_CHECK)
		return;

	uint32_t thread = ledger_find_thread(ledger, event);
	struct address_space *space =
		ledger->processes.items[ledger->threads.items[thread].process].space;

	ledger_end_probations(ledger, space);
	ledger_empty_space(ledger, space, true);
	space->blocks = (struct block_table){0};
}
