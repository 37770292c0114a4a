#include "symbols/elf_file.h"

#include <string.h>

static struct elf_file *adopt(Elf *elf, int fd)
{
	struct elf_file *file = xcalloc(1, sizeof(*file));
	GElf_Ehdr header;

	file->elf = elf;
	file->fd = fd;
	if (elf && gelf_getehdr(elf, &header) && header.e_ident[EI_CLASS] == ELFCLASS64 &&
	    header.e_machine == (ARCH_NATIVE == ARCH_ARM64 ? EM_AARCH64 : EM_X86_64))
		file->bytes = (const uint8_t *)elf_rawfile(elf, &file->size);
	if (file->bytes)
		return file;
	elf_file_close(file);
	return NULL;
}

struct elf_file *elf_file_open(int fd)
{
	elf_version(EV_CURRENT);
	return fd < 0 ? NULL : adopt(elf_begin(fd, ELF_C_READ_MMAP, NULL), fd);
}

struct elf_file *elf_file_from_memory(void *image, size_t size)
{
	elf_version(EV_CURRENT);
	return adopt(elf_memory(image, size), -1);
}

void elf_file_close(struct elf_file *file)
{
	if (!file)
		return;
	elf_end(file->elf);
	cleanup_close(&file->fd);
	free(file);
}

static bool next_segment(const struct elf_file *file, uint32_t type, int *index, GElf_Phdr *segment)
{
	while (gelf_getphdr(file->elf, (*index)++, segment))
		if (segment->p_type == type && segment->p_offset <= file->size) {
			segment->p_filesz = MIN(segment->p_filesz, file->size - segment->p_offset);
			return true;
		}
	return false;
}

bool elf_file_segment(const struct elf_file *file, uint32_t type, GElf_Phdr *segment)
{
	int index = 0;

	return next_segment(file, type, &index, segment);
}

struct span elf_file_span_at(const struct elf_file *file, uint64_t address)
{
	GElf_Phdr load;

	for (int index = 0; next_segment(file, PT_LOAD, &index, &load);)
		if (address - load.p_vaddr < load.p_filesz)
			return (struct span){file->bytes + load.p_offset, load.p_filesz,
					     load.p_vaddr};
	return (struct span){0};
}

struct code elf_file_code_at(const struct elf_file *file, uint64_t address)
{
	struct span span = elf_file_span_at(file, address);

	return (struct code){ARCH_NATIVE, span.bytes, span.address, span.size};
}

uint64_t elf_file_offset_of(const struct elf_file *file, uint64_t address)
{
	struct span span = elf_file_span_at(file, address);

	return span.bytes ? (uint64_t)(span.bytes - file->bytes) + address - span.address : 0;
}

bool elf_file_bias(const struct elf_file *file, uint64_t start, uint64_t end, uint64_t offset,
		   uint64_t *bias)
{
	GElf_Phdr load;

	for (int index = 0; next_segment(file, PT_LOAD, &index, &load);)
		if ((load.p_flags & PF_X) && load.p_offset < offset + (end - start) &&
		    offset < load.p_offset + load.p_filesz) {
			*bias = start - offset + load.p_offset - load.p_vaddr;
			return true;
		}
	return false;
}

Elf_Scn *elf_file_section(const struct elf_file *file, const char *name, GElf_Shdr *header)
{
	size_t names;

	if (elf_getshdrstrndx(file->elf, &names))
		return NULL;
	for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
		if (!gelf_getshdr(section, header) || header->sh_type == SHT_NOBITS)
			continue;

		const char *found = elf_strptr(file->elf, names, header->sh_name);

		if (found && !strcmp(found, name))
			return section;
	}
	return NULL;
}

struct span elf_file_section_span(const struct elf_file *file, const char *name)
{
	GElf_Shdr header;
	Elf_Scn *section = elf_file_section(file, name, &header);

	if (!section || ((header.sh_flags & SHF_COMPRESSED) && elf_compress(section, 0, 0) < 0))
		return (struct span){0};

	Elf_Data *data = elf_getdata(section, NULL);

	if (!data || !data->d_buf)
		return (struct span){0};
	return (struct span){data->d_buf, data->d_size, header.sh_addr};
}

static Elf_Data *next_section_data(const struct elf_file *file, uint32_t type, Elf_Scn **section,
				   GElf_Shdr *header)
{
	while ((*section = elf_nextscn(file->elf, *section))) {
		if (!gelf_getshdr(*section, header) || header->sh_type != type)
			continue;

		Elf_Data *data = elf_getdata(*section, NULL);

		if (data)
			return data;
	}
	return NULL;
}

const char *elf_file_soname(const struct elf_file *file)
{
	Elf_Scn *section = NULL;
	GElf_Shdr header;
	Elf_Data *data = next_section_data(file, SHT_DYNAMIC, &section, &header);
	GElf_Dyn entry;

	for (int i = 0; data && gelf_getdyn(data, i, &entry); i++)
		if (entry.d_tag == DT_SONAME)
			return elf_strptr(file->elf, header.sh_link, entry.d_un.d_val) ?: "";
	return "";
}

static bool is_defined_function(const GElf_Sym *symbol)
{
	return GELF_ST_TYPE(symbol->st_info) == STT_FUNC && symbol->st_shndx != SHN_UNDEF &&
	       symbol->st_value;
}

void elf_file_each_function(const struct elf_file *file,
			    void (*visit)(void *context, const struct elf_symbol *symbol),
			    void *context)
{
	static const uint32_t tables[] = {SHT_DYNSYM, SHT_SYMTAB};

	for (size_t table = 0; table < ARRAY_SIZE(tables); table++) {
		Elf_Scn *section = NULL;
		GElf_Shdr header;
		Elf_Data *data = next_section_data(file, tables[table], &section, &header);
		GElf_Sym raw;

		for (int i = 0; data && gelf_getsym(data, i, &raw); i++) {
			if (!is_defined_function(&raw))
				continue;

			struct elf_symbol symbol = {
				.name = elf_strptr(file->elf, header.sh_link, raw.st_name),
				.address = raw.st_value,
				.size = raw.st_size,
				.is_local = GELF_ST_BIND(raw.st_info) == STB_LOCAL,
			};

			if (symbol.name && *symbol.name)
				visit(context, &symbol);
		}
	}
}

uint64_t elf_file_slot_target(const struct elf_file *file, uint64_t slot)
{
	Elf_Scn *section = NULL;
	GElf_Shdr header;
	GElf_Rela relocation;
	GElf_Sym symbol;

	for (Elf_Data *data; (data = next_section_data(file, SHT_RELA, &section, &header));)
		for (int i = 0; gelf_getrela(data, i, &relocation); i++) {
			if (relocation.r_offset != slot)
				continue;

			Elf_Data *symbols =
				elf_getdata(elf_getscn(file->elf, header.sh_link), NULL);

			if (gelf_getsym(symbols, (int)GELF_R_SYM(relocation.r_info), &symbol) &&
			    is_defined_function(&symbol))
				return symbol.st_value;
		}
	return 0;
}
