// Kills for memory, each with the heap of its process at that moment.
#include "profile/ledger_state.h"

static void add_bytes(struct memory_kill *kill, struct map *bytes_of_site, uint32_t site,
		      struct estimate estimate)
{
	if (estimate.bytes)
		map_slot(bytes_of_site, site + 1ULL)->value += estimate.bytes;
	kill->heap_variance += estimate.variance;
}

static void note_kill(struct ledger *ledger, uint32_t process, struct trace_pressure pressure)
{
	const struct process_state *state = &ledger->processes.items[process];
	const struct block_table *table = &state->space->blocks;
	struct memory_kill kill = {process, ledger->now_ns, .pressure = pressure};
	CLEANUP(map_free) struct map bytes_of_site = {0};

	for (size_t bucket = 0; bucket < table->capacity; bucket++)
		for (uint32_t index = table->buckets[bucket]; index;
		     index = ledger->pool.blocks.items[index].next) {
			const struct block *block = &ledger->pool.blocks.items[index];

			if (block->site != NOT_SELECTED)
				add_bytes(&kill, &bytes_of_site, block->site,
					  ledger->has_estimates ? ledger_estimate(ledger, block)
								: (struct estimate){block->size});
		}
	map_for_each (slot, &state->history)
		add_bytes(&kill, &bytes_of_site, (uint32_t)(slot->key - 1),
			  ((const struct held_history *)slot->pointer)->all);
	map_for_each (slot, &bytes_of_site) {
		vec_push(&kill.stacks, {(uint32_t)(slot->key - 1), slot->value});
		kill.heap_bytes += slot->value;
	}
	vec_push(&ledger->profile->kills, kill);
	ledger->profile->processes.items[process].was_killed_for_memory = true;
}

static bool counts_kill(const struct ledger *ledger, uint32_t process)
{
	const struct process_state *state = &ledger->processes.items[process];

	return !ledger->profile->processes.items[process].was_killed_for_memory &&
	       ledger->phase == IN_WINDOW && state->selected && state->space &&
	       !ledger->profile->filter->forgets_ended;
}

void ledger_apply_pressure(struct ledger *ledger, uint32_t process, const struct trace_event *event)
{
	struct process_state *state = &ledger->processes.items[process];
	const struct trace_pressure *pressure = event->pressure;

	free(TAKE_PTR(state->pressure));
	if (pressure->state == TRACE_PRESSURE_HIGH && state->space)
		state->pressure = memcpy(xmalloc(sizeof(*pressure)), pressure, sizeof(*pressure));
	if (pressure->state < TRACE_PRESSURE_KILLED || !counts_kill(ledger, process))
		return;
	note_kill(ledger, process, *pressure);
	ledger_end_life(ledger, process, LIFE_KILLED);
}

void ledger_presume_kills(struct ledger *ledger)
{
	const struct trace_outcome *outcome = ledger->profile->outcome;

	if (!outcome->is_cut_short || outcome->is_being_written)
		return;
	for (uint32_t process = 0; process < ledger->processes.count; process++) {
		const struct process_state *state = &ledger->processes.items[process];

		if (!state->pressure || !counts_kill(ledger, process))
			continue;
		state->pressure->state = TRACE_PRESSURE_PROBABLY_KILLED;
		note_kill(ledger, process, *state->pressure);
	}
}
