#include "record/mapped_image.h"

#include <string.h>

enum {
	MAX_SEGMENTS = 64,
	MAX_IMAGE_BYTES = 1 << 30
};

// glibc's loader adds the load address to the dynamic entries that point to tables.
static void undo_relocation(uint8_t *entries, size_t size, uint64_t bias)
{
	Elf64_Dyn entry;

	for (size_t at = 0; at + sizeof(entry) <= size; at += sizeof(entry)) {
		memcpy(&entry, entries + at, sizeof(entry));
		if (entry.d_un.d_ptr >= bias)
			entry.d_un.d_ptr -= bias;
		memcpy(entries + at, &entry, sizeof(entry));
	}
}

static bool fits(const Elf64_Phdr *segment, uint64_t size)
{
	return segment->p_offset <= size && segment->p_filesz <= size - segment->p_offset;
}

struct elf_file *mapped_image_read(pid_t tid, const struct proc_mapping *code)
{
	uint64_t start = maps_file_start(tid, code), bias = 0, size = 0;
	Elf64_Phdr segments[MAX_SEGMENTS];
	Elf64_Ehdr header;

	if (proc_read_memory(tid, start, &header, sizeof(header)) != sizeof(header) ||
	    memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_phnum > MAX_SEGMENTS)
		return NULL;

	size_t table_size = header.e_phnum * sizeof(*segments);
	const Elf64_Phdr *end = segments + header.e_phnum;

	if (proc_read_memory(tid, start + header.e_phoff, segments, table_size) != table_size)
		return NULL;
	for (const Elf64_Phdr *segment = segments; segment < end; segment++) {
		if (segment->p_type != PT_LOAD || !fits(segment, MAX_IMAGE_BYTES))
			continue;
		if (!segment->p_offset)
			bias = start - segment->p_vaddr;
		size = MAX(size, segment->p_offset + segment->p_filesz);
	}
	if (size < sizeof(header))
		return NULL;

	uint8_t *image = xcalloc(1, size);

	for (const Elf64_Phdr *segment = segments; segment < end; segment++)
		if (segment->p_type == PT_LOAD && fits(segment, size))
			proc_read_memory(tid, bias + segment->p_vaddr, image + segment->p_offset,
					 segment->p_filesz);
	for (const Elf64_Phdr *segment = segments; segment < end; segment++)
		if (segment->p_type == PT_DYNAMIC && fits(segment, size))
			undo_relocation(image + segment->p_offset, segment->p_filesz, bias);
	header.e_shoff = header.e_shnum = header.e_shstrndx = 0;
	memcpy(image, &header, sizeof(header));
	return elf_file_adopt_memory(image, size);
}
