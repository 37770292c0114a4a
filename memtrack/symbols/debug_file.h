// Finds debug information that is kept apart from its program.
#pragma once

#include "symbols/elf_file.h"

struct debug_search {
	const char *extra_folder; // searched before /usr/lib/debug; may be NULL
	bool use_debuginfod;
};

// Looks by build id, then by debug link, under `root` (the process's view of the file system) and
// then under ours. `path` is the file's path in the process. NULL if nothing matches.
struct elf_file *debug_file_find(const struct elf_file *file, const char *root, const char *path,
				 const struct debug_search *search);
// In lower-case hex, for the caller to free. NULL if the file has none.
char *debug_file_build_id(const struct elf_file *file);
