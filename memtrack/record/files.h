// The code files that recorded processes have mapped, shared between those processes. A file is
// held open from when it is first seen, so it may be deleted or replaced at any time.
#pragma once

#include "binary/symbols/module.h"
#include "process/maps.h"
#include "util/map.h"

// What is known of one address in a stack.
struct code_point {
	struct unwind_rule rule;
	bool has_rule;          // it is worked out only when needed, since that reads the code
	uint32_t location;      // the trace's id for it; 0 until a stack needs it
	uint32_t unnamed;       // for generated code: its location while it has no name, or 0
	struct code_file *file; // NULL for generated code
	uint64_t address;       // in the file, or in the process for generated code
};

// What a source has worked out about a file.
struct source_plan {
	void *data;
	void (*free)(void *data);
};

struct code_file {
	struct module *module;
	uint64_t identity;
	char *build_id; // in hexadecimal, or NULL
	bool is_go;
	enum guessing guessing; // for the library; GUESS_NOTHING until it has asked for a guess
	unsigned int users;
	struct map points; // a key from code_point_key() -> struct code_point
	struct source_plan patches, probes;
};

struct code_files {
	const struct debug_search *debug_search;
	struct map by_identity;
	struct map identities; // a device and inode -> the identity that the file last had
};

// The file behind a mapping, with one more user; NULL if it is not an ELF file that can be read.
struct code_file *code_files_get(struct code_files *files, pid_t tid,
				 const struct proc_mapping *mapping);
// The same, for the C library that memtrack itself uses. NULL if it is linked statically.
struct code_file *code_files_own_libc(struct code_files *files);

// The same, for a file of memtrack's own.
struct code_file *code_files_open(struct code_files *files, const char *path);

static inline uint64_t code_point_key(uint64_t pc, bool is_return_address)
{
	return (pc << 1 | is_return_address) + 1;
}

struct code_point *code_file_point(struct code_file *file, uint64_t pc, bool is_return_address);
void code_point_find_rule(struct code_point *point, bool is_return_address);
void code_points_free(struct map *points);
