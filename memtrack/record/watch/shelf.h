// The folder of a rotated recording, and the room that its files take. Before anything is written,
// the oldest files are deleted until it fits. Only the recording's own files are ever deleted.
#pragma once

#include "record/user.h"
#include "trace/folder.h"

struct shelved_file {
	uint64_t number, size, inode;
};

struct shelf {
	const char *path;
	const struct user *user;
	uint64_t keep;
	int folder;
	bool made_folder, is_in_memory;
	VEC(struct shelved_file) files; // oldest first
	uint64_t used, last_number;
	int newest; // open for writing, or -1
	bool said_full;
};

// Makes the folder if need be, and locks it. Reports a failure and returns false; the shelf must be
// closed either way.
bool shelf_open(struct shelf *shelf, const char *path, uint64_t keep, const struct user *user);
// One without a folder, whose files lie in memory for as long as someone has them open.
void shelf_open_in_memory(struct shelf *shelf, uint64_t keep);
void shelf_close(struct shelf *shelf);

// These two return 0 or a negative errno.
// Adds the file `last_number + 1`, which appears only once it has these bytes. Then, if that has
// worked, `ending` is added to the file before it.
int shelf_add(struct shelf *shelf, const byte_buffer *start, const byte_buffer *ending);
// Adds to the newest file. After a failure, nothing more can be added to it.
int shelf_append(struct shelf *shelf, const byte_buffer *bytes);

// Whether someone has deleted the newest file.
bool shelf_has_lost_newest(const struct shelf *shelf);
// Cuts the only file back to its first `size` bytes, if that frees `wanted`. Returns whether it
// did.
bool shelf_cut_back(struct shelf *shelf, uint64_t size, uint64_t wanted);
// NULL if it cannot be read.
struct trace_reader *shelf_read(const struct shelf *shelf, uint64_t number);
// A descriptor for reading the newest file, or -1.
int shelf_open_newest(const struct shelf *shelf);
