// The names that a runtime gives its generated code, from a perf map or a jitdump file. Both
// files grow while the program runs, and a later name for an address replaces an earlier one.
#pragma once

#include "util/base.h"

struct jit_symbol {
	uint64_t start, size;
	char *name;
	uint32_t location; // for the caller's use; starts as 0
};

enum jit_format {
	JIT_PERF_MAP,
	JIT_DUMP
};

struct jit_names;

struct jit_names *jit_names_new(void);
void jit_names_free(struct jit_names *names);
bool jit_names_has_file(const struct jit_names *names, enum jit_format format);
// Takes the descriptor.
void jit_names_add_file(struct jit_names *names, enum jit_format format, int fd);
// Reads what has been added to the files.
void jit_names_update(struct jit_names *names);
// How many names have been read, replaced ones included.
size_t jit_names_count(const struct jit_names *names);
// The result lasts until the next update.
struct jit_symbol *jit_names_find(const struct jit_names *names, uint64_t address);
