// Rebuilds an ELF file from a process's memory, for one that can no longer be opened. The image has
// what the loader maps: code, unwind tables and exported names, but no other symbols and no DWARF.
#pragma once

#include "binary/symbols/elf_file.h"
#include "process/maps.h"

// `code` is one of the file's mappings. NULL if it is not an ELF file, or cannot be read.
struct elf_file *mapped_image_read(pid_t tid, const struct proc_mapping *code);
