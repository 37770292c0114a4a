// The sections are copied once, to a file in memory. To present a unit, only that file's section
// headers are rewritten, to cover just the unit's part of each. libdw reads headers only while it
// opens a file, so the units that it opened earlier are not disturbed.
#include "binary/symbols/dwarf_package.h"

#include <string.h>
#include <sys/mman.h>

#include "binary/symbols/inflate.h"

// The index numbers its columns. Version 2, for DWARF 4, uses 8 for something that is not copied.
static const char *const sections[] = {
	".debug_info.dwo",
	".debug_abbrev.dwo",
	".debug_line.dwo",
	".debug_str_offsets.dwo",
	".debug_rnglists.dwo",
	".debug_str.dwo",
	NULL,
};
static const uint32_t column_ids[] = {1, 3, 4, 6, 8};

struct index_header {
	uint32_t version, columns, units, slots;
};

struct dwarf_package {
	struct elf_file *file;
	struct span index;
	struct index_header header;
	struct dwarf_image layout; // of the whole sections
	int fd;
	char path[32];
};

static bool copy_sections(struct dwarf_package *package)
{
	size_t size;
	AUTO_FREE struct dwarf_image *image = dwarf_image_new(package->file, sections, 0, &size);

	package->fd = image ? memfd_create("dwarf-package", MFD_CLOEXEC) : -1;
	if (package->fd < 0)
		return false;
	package->layout = *image;
	snprintf(package->path, sizeof(package->path), "/proc/self/fd/%d", package->fd);
	for (ssize_t written, done = 0; (size_t)done < size; done += written)
		if ((written = write(package->fd, (char *)image + done, size - (size_t)done)) <= 0)
			return false;
	return true;
}

struct dwarf_package *dwarf_package_open(struct elf_file *file)
{
	if (!file)
		return NULL;

	struct dwarf_package *package = xmalloc(sizeof(*package));

	*package = (struct dwarf_package){file, elf_file_section_span(file, ".debug_cu_index"),
					  .fd = -1};
	if (package->index.size >= sizeof(package->header)) {
		memcpy(&package->header, package->index.bytes, sizeof(package->header));
		if (package->header.slots <= package->index.size &&
		    package->header.columns <= package->index.size && copy_sections(package))
			return package;
	}
	dwarf_package_close(package);
	return NULL;
}

void dwarf_package_close(struct dwarf_package *package)
{
	if (!package)
		return;
	cleanup_close(&package->fd);
	elf_file_close(package->file);
	free(package);
}

// Counts words from the end of the header. 0 past the end of the index.
static uint32_t word_at(const struct dwarf_package *package, uint64_t position)
{
	uint32_t word = 0;

	if (position < (package->index.size - sizeof(package->header)) / sizeof(word))
		memcpy(&word,
		       package->index.bytes + sizeof(package->header) + position * sizeof(word),
		       sizeof(word));
	return word;
}

// The index starts with a hash table: every slot's id, and then every slot's row. Rows count
// from 1.
static uint32_t row_of(const struct dwarf_package *package, uint64_t id)
{
	uint64_t slots = package->header.slots, mask = slots - 1, slot = id & mask;

	for (uint64_t tries = 0; tries < slots; tries++, slot = (slot + (id >> 32 | 1)) & mask) {
		uint32_t row = word_at(package, 2 * slots + slot);

		if (!row || (word_at(package, 2 * slot) | (uint64_t)word_at(package, 2 * slot + 1)
								  << 32) == id)
			return row;
	}
	return 0;
}

// After the hash table come a row of column ids, each unit's offsets, and each unit's sizes.
static void narrow(const struct dwarf_package *package, uint64_t row, uint32_t column_id,
		   Elf64_Shdr *section)
{
	const struct index_header *header = &package->header;
	uint64_t table = 3 * (uint64_t)header->slots, offset = 0, size = 0;

	for (uint32_t column = 0; column < header->columns; column++) {
		if (word_at(package, table + column) == column_id) {
			offset = word_at(package, table + row * header->columns + column);
			size = word_at(package,
				       table + (row + header->units) * header->columns + column);
		}
	}
	section->sh_size = offset + size <= section->sh_size ? size : 0;
	section->sh_offset += section->sh_size ? offset : 0;
}

const char *dwarf_package_present(struct dwarf_package *package, uint64_t unit_id)
{
	uint32_t row = row_of(package, unit_id);
	struct dwarf_image layout = package->layout;

	if (!row)
		return NULL;
	for (size_t i = 0; i < ARRAY_SIZE(column_ids); i++) {
		Elf64_Shdr *section = dwarf_image_section(&layout, sections[i]);

		if (section)
			narrow(package, row, column_ids[i], section);
	}
	return pwrite(package->fd, &layout, sizeof(layout), 0) == sizeof(layout) ? package->path
										 : NULL;
}
