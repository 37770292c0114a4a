// Finds a debug file, or an unstripped program, under any name in a folder that the user gives.
#pragma once

#include "binary/symbols/elf_file.h"
#include "util/vec.h"

// Zeroed apart from its paths, it is ready. It is listed at the first search that needs that.
struct debug_folder {
	word_list paths; // of folders or files; borrowed
	bool is_listed;
	VEC(struct listed_file {
		char *path, *build_id;
		bool has_lines;
	})
	files;
};

// These return NULL if there is no such file. Of several, they take one with lines.
struct elf_file *debug_folder_find(struct debug_folder *folder, const char *build_id);
// Takes NAME or NAME.debug.
const char *debug_folder_path_by_name(struct debug_folder *folder, const char *name);
struct elf_file *debug_folder_open(const char *path);
void debug_folder_free(struct debug_folder *folder);
