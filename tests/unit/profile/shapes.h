// The ways in which a data structure's memory may go over the life of a process.
#pragma once

#include "simulation.h"

enum {
	SHAPE_TICKS = 1000, // in one life
	SHAPE_STACKS = 400, // that a shape may allocate at, all under one caller
};

struct shape_state {
	struct simulation *simulation;
	const uint32_t *stacks;
	double a, b; // drawn from the shape's two ranges
	double size; // of a block, give or take half
	holding blocks, others;
	size_t count, next; // for the shape's own use
};

struct shape {
	const char *name;
	bool grows;
	// `time` goes from 0 to 1.
	void (*tick)(struct shape_state *state, double time);
	double a[2], b[2];
	bool may_be_sampled; // it grows by enough blocks for a sample of them to show it, or not at
			     // all
	// It stops allocating midway, so only other work in the process tells that from a stall.
	bool needs_background;
};

extern const struct shape shapes[];
extern const size_t shape_count;
