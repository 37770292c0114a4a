// Lists and selects the tests. In the harness's code a test is called a cell: one fixture, linked
// to one allocator in one way, and built with one compiler setting.
#pragma once

#include "harness/fixture.h"
#include "harness/variants.h"

struct cell {
	const char *name; // "c/realloc:glibc-dynamic:gcc-O2"
	const struct fixture *fixture;
	const struct setup *setup;
	const struct build *build;
	bool quick;
};

struct cells {
	struct cell *items;
	size_t count, capacity;
};

// Adds every cell of the fixture. Reports a directive that names no variant, and returns false.
bool cells_add(struct cells *cells, const struct fixture *fixture);
// The cells that the command line asks for, in all shards; NULL after an error has been reported.
struct cells *cells_select(void);
// Those of them that --shard asks for.
struct cells *cells_shard(const struct cells *selected);

// The folder of the cell's compiled files, and its program.
const char *cell_folder(const struct cell *cell);
const char *cell_program(const struct cell *cell);
// The first feature that the cell needs and the tracker does not offer, or NULL.
const char *cell_lacks(const struct cell *cell, const char *offers);
// Why the cell is expected to fail, or NULL.
const char *cell_xfail(const struct cell *cell);
