// Finds debug information that is kept apart from its program.
#pragma once

#include "binary/symbols/elf_file.h"
#include "util/viewpoint.h"

struct debug_search {
	word_list folders; // searched before /usr/lib/debug
	bool use_debuginfod;
};

// Looks by build id, then by debug link, under the process's root and then under ours, with the
// rights of the process's user. `path` is the file's path in the process. NULL if nothing matches.
struct elf_file *debug_file_find(const struct elf_file *file, const struct viewpoint *viewpoint,
				 const char *path, const struct debug_search *search);
// The same for a file of which only the build id is known, in hexadecimal.
struct elf_file *debug_file_find_by_id(const char *build_id, const struct viewpoint *viewpoint,
				       const struct debug_search *search);
// The file in which dwz has put the DWARF that `file` shares with others. NULL if there is none.
struct elf_file *debug_file_find_shared(const struct elf_file *file,
					const struct viewpoint *viewpoint,
					const struct debug_search *search);
// The .dwp file of a program built with -gsplit-dwarf. NULL if there is none.
struct elf_file *debug_file_find_package(const struct viewpoint *viewpoint, const char *path,
					 const struct debug_search *search);
// The .dwo file that a unit of `file` names. `compiled_in` may be NULL. NULL if there is none.
struct elf_file *debug_file_find_unit(const struct elf_file *file,
				      const struct viewpoint *viewpoint, const char *compiled_in,
				      const char *name);
