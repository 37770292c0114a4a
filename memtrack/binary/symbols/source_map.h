// Files, lines and inlined functions from DWARF.
#pragma once

#include "binary/symbols/elf_file.h"
#include "util/viewpoint.h"

struct source_frame {
	const char *function; // as the linker would name it, where DWARF says; may be NULL
	const char *file;     // may be NULL
	uint32_t line;
};

struct source_map;

// NULL if the file has no usable DWARF. It takes `shared` (from dwz) and `package` (a .dwp file),
// either of which may be NULL. The file and `viewpoint`, from which .dwo files are opened, must
// outlive the map.
struct source_map *source_map_open(const struct elf_file *file, struct elf_file *shared,
				   struct elf_file *package, const struct viewpoint *viewpoint);
void source_map_close(struct source_map *map);
struct Dwarf *source_map_dwarf(const struct source_map *map);
// Fills `frames`, innermost first, and returns how many there are. All but the last are inlined.
size_t source_map_lookup(struct source_map *map, uint64_t address, struct source_frame *frames,
			 size_t capacity);
