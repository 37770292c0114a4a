#include "binary/symbols/inflate.h"

#include <libdeflate.h>
#include <lzma.h>
#include <string.h>
#include <zstd.h>

#include "util/vec.h"

enum {
	COMPRESS_ZSTD = 2,
	MAX_RATIO = 2048,
	MAX_MINI_DEBUG_INFO = 256 << 20,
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

bool dwarf_is_compressed(const struct elf_file *file, const char *const *names)
{
	while (*names && !find_part(file, *names).compression)
		names++;
	return *names;
}

static void write_header(struct dwarf_image *image, const struct elf_file *file, size_t sections)
{
	image->sections[1] = (Elf64_Shdr){.sh_type = SHT_STRTAB,
					  .sh_offset = offsetof(struct dwarf_image, names),
					  .sh_size = sizeof(image->names)};
	memcpy(&image->header, file->bytes, sizeof(image->header));
	image->header.e_phoff = image->header.e_phnum = 0;
	image->header.e_shoff = offsetof(struct dwarf_image, sections);
	image->header.e_shnum = (Elf64_Half)sections;
	image->header.e_shstrndx = 1;
}

struct dwarf_image *dwarf_image_new(const struct elf_file *file, const char *const *names,
				    size_t spare, size_t *size)
{
	struct part parts[DWARF_IMAGE_SECTIONS];
	size_t wanted = 0;

	*size = sizeof(struct dwarf_image) + spare;
	for (; wanted < DWARF_IMAGE_SECTIONS && names[wanted]; wanted++) {
		parts[wanted] = find_part(file, names[wanted]);
		*size += parts[wanted].size;
	}

	// A damaged size may ask for more than there is, which must cost only the names. The pages
	// are left to be faulted in: populating them would hold up the other threads' mmap calls.
	AUTO_FREE struct dwarf_image *image = malloc(*size);
	size_t offset = sizeof(*image), name = 1, count = 2;

	if (!image)
		return NULL;
	memset(image, 0, sizeof(*image));
	for (size_t i = 0; i < wanted; i++) {
		size_t more = strcmp(names[i], ".debug_str") ? 0 : spare;

		if (!parts[i].size)
			continue;
		if (!unpack(&parts[i], (uint8_t *)image + offset))
			return NULL;
		memset((uint8_t *)image + offset + parts[i].size, 0, more);
		image->sections[count++] =
			(Elf64_Shdr){(Elf64_Word)name, SHT_PROGBITS, .sh_offset = offset,
				     .sh_size = parts[i].size + more};
		name = (size_t)(stpcpy(image->names + name, names[i]) + 1 - image->names);
		offset += parts[i].size + more;
	}
	write_header(image, file, count);
	return TAKE_PTR(image);
}

Elf64_Shdr *dwarf_image_section(struct dwarf_image *image, const char *name)
{
	for (size_t i = 0; i < image->header.e_shnum; i++)
		if (!strcmp(image->names + image->sections[i].sh_name, name))
			return &image->sections[i];
	return NULL;
}

struct elf_file *inflate_mini_debug_info(const struct elf_file *file)
{
	struct span packed = elf_file_section_span(file, ".gnu_debugdata");
	lzma_stream stream = {.next_in = packed.bytes, .avail_in = packed.size};
	VEC(uint8_t) image = {0};

	if (!packed.size)
		return NULL;

	lzma_ret result = lzma_stream_decoder(&stream, MAX_MINI_DEBUG_INFO, 0);

	while (result == LZMA_OK && image.count < MAX_MINI_DEBUG_INFO) {
		vec_reserve(&image, image.count + packed.size);
		stream.next_out = image.items + image.count;
		stream.avail_out = image.capacity - image.count;
		result = lzma_code(&stream, LZMA_FINISH);
		image.count = stream.total_out;
	}
	lzma_end(&stream);
	if (result == LZMA_STREAM_END)
		return elf_file_adopt_memory(image.items, image.count);
	vec_free(&image);
	return NULL;
}
