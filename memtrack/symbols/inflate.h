// Decompresses a file's DWARF for libdw.
//
// Left to itself, libdw inflates every section with zlib, which for libc alone takes longer than
// many programs run. This skips the sections that describe variables, uses a faster inflater, and
// also reads zstd.
#pragma once

#include "symbols/elf_file.h"

// An ELF image of just the sections that names and lines need, which the caller frees. NULL if the
// file's DWARF is not compressed, or is damaged.
void *inflate_dwarf(const struct elf_file *file, size_t *size);
