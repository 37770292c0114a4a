// A made-up program that writes its own trace, exact or sampled, and knows its true peak.
#pragma once

#include "memory_trace.h"
#include "util/vec.h"

struct simulated_block {
	uint64_t addr, size; // the address is 0 if the block was not sampled
};

// The live blocks of one data structure, oldest first.
typedef VEC(struct simulated_block) holding;

struct simulation {
	struct memory_trace trace;
	uint64_t random, sample_bytes;
	uint64_t now_ns, next_addr, live, peak;
	uint32_t pid;
};

struct simulation simulation_new(uint64_t seed, uint64_t sample_bytes);
// Ends the trace. Its file stays open, for the caller to read and close.
void simulation_finish(struct simulation *simulation);
// Adds the time and the process.
void simulate_event(struct simulation *simulation, struct trace_event event);

void simulate_alloc(struct simulation *simulation, holding *blocks, uint32_t stack, uint64_t size);
// The newest block takes the freed one's place.
void simulate_free(struct simulation *simulation, holding *blocks, size_t index);
// Frees the newest blocks, until `count` are left.
void simulate_shrink(struct simulation *simulation, holding *blocks, size_t count);

double draw_between(struct simulation *simulation, double low, double high);
// As likely between 1 and 10 as between 10 and 100.
double draw_scale(struct simulation *simulation, double low, double high);
bool draw_chance(struct simulation *simulation, double chance);
// How many of something happen, if they come independently at this mean rate.
size_t draw_count(struct simulation *simulation, double mean);
size_t draw_index(struct simulation *simulation, size_t count);
