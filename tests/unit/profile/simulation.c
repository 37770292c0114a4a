#include "simulation.h"

#include "seeded.h"
#include "trace/sampling.h"

struct simulation simulation_new(uint64_t seed, uint64_t sample_bytes)
{
	return (struct simulation){
		.trace = memory_trace_sampled(TRACE_HAS_HEAP | TRACE_HAS_STACKS, sample_bytes),
		.random = seeded_next(&seed),
		.sample_bytes = sample_bytes,
		.pid = 100};
}

void simulation_finish(struct simulation *simulation)
{
	trace_writer_finish(simulation->trace.writer, TRACE_ENDED_WHOLE, simulation->now_ns);
}

void simulate_event(struct simulation *simulation, struct trace_event event)
{
	event.pid = event.tid = simulation->pid;
	event.time_ns = simulation->now_ns;
	trace_writer_event(simulation->trace.writer, &event);
}

void simulate_alloc(struct simulation *simulation, holding *blocks, uint32_t stack, uint64_t size)
{
	struct simulated_block block = {.size = size};

	if (draw_chance(simulation, 1 / sample_weight(size, simulation->sample_bytes))) {
		block.addr = simulation->next_addr += 16;
		simulate_event(simulation, (struct trace_event){.type = TRACE_ALLOC,
								.stack = stack,
								.addr = block.addr,
								.size = size});
	}
	vec_push(blocks, block);
	simulation->live += size;
	simulation->peak = MAX(simulation->peak, simulation->live);
}

void simulate_free(struct simulation *simulation, holding *blocks, size_t index)
{
	struct simulated_block *block = &blocks->items[index];

	if (block->addr)
		simulate_event(simulation,
			       (struct trace_event){.type = TRACE_FREE, .addr = block->addr});
	simulation->live -= block->size;
	vec_swap_remove(blocks, block);
}

void simulate_shrink(struct simulation *simulation, holding *blocks, size_t count)
{
	while (blocks->count > count)
		simulate_free(simulation, blocks, blocks->count - 1);
}

double draw_between(struct simulation *simulation, double low, double high)
{
	return low + (high - low) * (double)(seeded_next(&simulation->random) >> 11) * 0x1p-53;
}

double draw_scale(struct simulation *simulation, double low, double high)
{
	return exp(draw_between(simulation, log(low), log(high)));
}

bool draw_chance(struct simulation *simulation, double chance)
{
	return draw_between(simulation, 0, 1) < chance;
}

size_t draw_count(struct simulation *simulation, double mean)
{
	size_t count = 0;

	while ((mean += log(1 - draw_between(simulation, 0, 1))) > 0)
		count++;
	return count;
}

size_t draw_index(struct simulation *simulation, size_t count)
{
	return seeded_next(&simulation->random) % count;
}
