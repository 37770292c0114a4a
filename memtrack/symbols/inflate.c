#include "symbols/inflate.h"

#include <libdeflate.h>
#include <string.h>
#include <zstd.h>

enum {
	COMPRESS_ZSTD = 2,
	MAX_RATIO = 2048,
	NAMES_SIZE = 256
};

static const char *const wanted[] = {
	".debug_info",     ".debug_abbrev",      ".debug_aranges",    ".debug_line",
	".debug_line_str", ".debug_str",         ".debug_addr",       ".debug_ranges",
	".debug_rnglists", ".debug_str_offsets", ".gnu_debugaltlink",
};

struct image_start {
	Elf64_Ehdr header;
	Elf64_Shdr sections[2 + ARRAY_SIZE(wanted)]; // the null section and the names come first
	char names[NAMES_SIZE];
};

struct part {
	const uint8_t *bytes;
	size_t stored_size, size;
	uint32_t compression;
};

static struct part find_part(const struct elf_file *file, const char *name)
{
	GElf_Shdr header;
	Elf64_Chdr compression;

	if (!elf_file_section(file, name, &header) || header.sh_offset > file->size ||
	    header.sh_size > file->size - header.sh_offset)
		return (struct part){0};

	const uint8_t *bytes = file->bytes + header.sh_offset;

	if (!(header.sh_flags & SHF_COMPRESSED))
		return (struct part){bytes, header.sh_size, header.sh_size, 0};
	if (header.sh_size < sizeof(compression))
		return (struct part){0};
	memcpy(&compression, bytes, sizeof(compression));
	if (compression.ch_size / MAX_RATIO > header.sh_size)
		return (struct part){0};
	return (struct part){bytes + sizeof(compression), header.sh_size - sizeof(compression),
			     compression.ch_size, compression.ch_type};
}

static bool unpack(const struct part *part, uint8_t *out)
{
	if (!part->compression)
		return memcpy(out, part->bytes, part->size);
	if (part->compression == COMPRESS_ZSTD)
		return ZSTD_decompress(out, part->size, part->bytes, part->stored_size) ==
		       part->size;

	struct libdeflate_decompressor *inflater = libdeflate_alloc_decompressor();
	bool worked =
		inflater && !libdeflate_zlib_decompress(inflater, part->bytes, part->stored_size,
							out, part->size, NULL);

	libdeflate_free_decompressor(inflater);
	return worked;
}

// Its pages are left to be faulted in: populating them would hold up the other threads' mmap calls.
static struct image_start *allocate_image(size_t size)
{
	struct image_start *image = malloc(size);

	return image ? memset(image, 0, sizeof(*image)) : NULL;
}

void *inflate_dwarf(const struct elf_file *file, size_t *size)
{
	struct part parts[ARRAY_SIZE(wanted)];

	*size = sizeof(struct image_start);
	for (size_t i = 0; i < ARRAY_SIZE(wanted); i++) {
		parts[i] = find_part(file, wanted[i]);
		*size += parts[i].size;
	}

	// A damaged size may ask for more than there is, which must cost only the names.
	AUTO_FREE struct image_start *image = parts[0].compression ? allocate_image(*size) : NULL;
	size_t offset = sizeof(*image), name = 1, count = 2;

	if (!image)
		return NULL;
	for (size_t i = 0; i < ARRAY_SIZE(wanted); i++) {
		if (!parts[i].size)
			continue;
		if (!unpack(&parts[i], (uint8_t *)image + offset))
			return NULL;
		image->sections[count++] =
			(Elf64_Shdr){(Elf64_Word)name, SHT_PROGBITS, .sh_offset = offset,
				     .sh_size = parts[i].size};
		name = (size_t)(stpcpy(image->names + name, wanted[i]) + 1 - image->names);
		offset += parts[i].size;
	}
	image->sections[1] = (Elf64_Shdr){.sh_type = SHT_STRTAB,
					  .sh_offset = offsetof(struct image_start, names),
					  .sh_size = NAMES_SIZE};
	memcpy(&image->header, file->bytes, sizeof(image->header));
	image->header.e_phoff = image->header.e_phnum = 0;
	image->header.e_shoff = offsetof(struct image_start, sections);
	image->header.e_shnum = (Elf64_Half)count;
	image->header.e_shstrndx = 1;
	return TAKE_PTR(image);
}
