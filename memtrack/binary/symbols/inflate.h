// Decompresses a file's DWARF for libdw, and its MiniDebugInfo.
//
// Left to itself, libdw inflates every section with zlib, which for libc alone takes longer than
// many programs run. This skips the sections that describe variables, uses a faster inflater, and
// also reads zstd.
#pragma once

#include "binary/symbols/elf_file.h"

enum {
	DWARF_IMAGE_SECTIONS = 12
};

// The start of an ELF image in memory. The sections' contents follow it.
struct dwarf_image {
	Elf64_Ehdr header;
	Elf64_Shdr sections[2 + DWARF_IMAGE_SECTIONS]; // the null section and the names come first
	char names[256];
};

// Whether any of the named sections is.
bool dwarf_is_compressed(const struct elf_file *file, const char *const *names);
// An image of those of the named sections that the file has, which the caller frees. `names` ends
// with NULL. .debug_str gets `spare` more bytes of zeros. NULL if the file is damaged.
struct dwarf_image *dwarf_image_new(const struct elf_file *file, const char *const *names,
				    size_t spare, size_t *size);
// NULL if the image has no such section.
Elf64_Shdr *dwarf_image_section(struct dwarf_image *image, const char *name);

// The symbols that Fedora and Android keep in .gnu_debugdata, as a file. NULL if there are none.
struct elf_file *inflate_mini_debug_info(const struct elf_file *file);
