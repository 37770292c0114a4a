#include "binary/symbols/elf_file.h"

#include <elfutils/libdwelf.h>
#include <string.h>

static struct elf_file *adopt(Elf *elf, int fd, bool may_be_foreign)
{
	struct elf_file *file = xcalloc(1, sizeof(*file));
	GElf_Ehdr header;

	file->elf = elf;
	file->fd = fd;
	if (elf && gelf_getehdr(elf, &header) && header.e_ident[EI_CLASS] == ELFCLASS64 &&
	    (may_be_foreign ||
	     header.e_machine == (ARCH_NATIVE == ARCH_ARM64 ? EM_AARCH64 : EM_X86_64)))
		file->bytes = (const uint8_t *)elf_rawfile(elf, &file->size);
	if (file->bytes)
		return file;
	elf_file_close(file);
	return NULL;
}

struct elf_file *elf_file_open(int fd)
{
	elf_version(EV_CURRENT);
	return fd < 0 ? NULL : adopt(elf_begin(fd, ELF_C_READ_MMAP, NULL), fd, false);
}

struct elf_file *elf_file_open_foreign(int fd)
{
	elf_version(EV_CURRENT);
	return fd < 0 ? NULL : adopt(elf_begin(fd, ELF_C_READ_MMAP, NULL), fd, true);
}

struct elf_file *elf_file_from_memory(void *image, size_t size)
{
	elf_version(EV_CURRENT);
	return adopt(elf_memory(image, size), -1, false);
}

struct elf_file *elf_file_adopt_memory(void *image, size_t size)
{
	struct elf_file *file = image ? elf_file_from_memory(image, size) : NULL;

	if (file)
		file->image = image;
	else
		free(image);
	return file;
}

void elf_file_close(struct elf_file *file)
{
	if (!file)
		return;
	elf_end(file->elf);
	cleanup_close(&file->fd);
	free(file->image);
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

char *build_id_text(const uint8_t *bytes, ssize_t size)
{
	enum {
		LONGEST = 64
	};
	char text[2 * LONGEST + 1];

	if (size <= 1 || size > LONGEST)
		return NULL;
	for (ssize_t i = 0; i < size; i++)
		snprintf(text + 2 * i, 3, "%02x", bytes[i]);
	return xstrdup(text);
}

char *elf_file_build_id(const struct elf_file *file)
{
	const void *bytes = NULL;
	ssize_t size = dwelf_elf_gnu_build_id(file->elf, &bytes);

	return build_id_text(bytes, size);
}

// What the loader needs is read as the loader reads it, since a file may have no section headers.
// 0 if the dynamic segment has no such entry.
static uint64_t dynamic_value(const struct elf_file *file, int64_t tag)
{
	GElf_Phdr segment;
	Elf64_Dyn entry;

	if (!elf_file_segment(file, PT_DYNAMIC, &segment))
		return 0;
	for (size_t at = 0; at + sizeof(entry) <= segment.p_filesz; at += sizeof(entry)) {
		memcpy(&entry, file->bytes + segment.p_offset + at, sizeof(entry));
		if (entry.d_tag == tag || entry.d_tag == DT_NULL)
			return entry.d_tag == tag ? entry.d_un.d_val : 0;
	}
	return 0;
}

// From the table that a dynamic entry points to, up to the end of its segment.
static struct span dynamic_table(const struct elf_file *file, int64_t tag)
{
	uint64_t address = dynamic_value(file, tag);
	struct span span = address ? elf_file_span_at(file, address) : (struct span){0};

	if (!span.bytes)
		return span;
	return (struct span){span.bytes + (address - span.address),
			     span.size - (address - span.address), address};
}

static bool read_entry(const struct span *table, uint64_t index, void *entry, size_t size)
{
	if (!table->bytes || index >= table->size / size)
		return false;
	memcpy(entry, table->bytes + index * size, size);
	return true;
}

static uint32_t word_at(const struct span *table, uint64_t index)
{
	uint32_t word = 0;

	read_entry(table, index, &word, sizeof(word));
	return word;
}

static const char *string_at(const struct span *table, uint64_t offset)
{
	return offset < table->size && (!table->bytes[table->size - 1] ||
					memchr(table->bytes + offset, 0, table->size - offset))
		       ? (const char *)table->bytes + offset
		       : "";
}

// Only the hash tables tell. In GNU's, the last symbol ends the chain of the highest bucket.
static uint64_t dynamic_symbol_count(const struct elf_file *file)
{
	struct span classic = dynamic_table(file, DT_HASH), gnu = dynamic_table(file, DT_GNU_HASH);

	if (classic.bytes)
		return word_at(&classic, 1);

	uint64_t words = gnu.size / sizeof(uint32_t), first_hashed = word_at(&gnu, 1), last = 0;
	uint64_t buckets = 4 + 2 * (uint64_t)word_at(&gnu, 2), chains = buckets + word_at(&gnu, 0);

	for (uint64_t i = buckets; i < MIN(chains, words); i++)
		last = MAX(last, word_at(&gnu, i));
	if (last < first_hashed)
		return first_hashed;
	while (chains + last - first_hashed < words &&
	       !(word_at(&gnu, chains + last - first_hashed) & 1))
		last++;
	return last + 1;
}

const char *elf_file_soname(const struct elf_file *file)
{
	struct span strings = dynamic_table(file, DT_STRTAB);
	uint64_t offset = dynamic_value(file, DT_SONAME);

	return offset ? string_at(&strings, offset) : "";
}

static bool is_defined(const GElf_Sym *symbol, int type)
{
	return GELF_ST_TYPE(symbol->st_info) == type && symbol->st_shndx != SHN_UNDEF &&
	       symbol->st_value;
}

static struct elf_symbol symbol_of(const GElf_Sym *raw, const char *name)
{
	return (struct elf_symbol){name ?: "", raw->st_value, raw->st_size,
				   GELF_ST_BIND(raw->st_info) == STB_LOCAL};
}

void elf_file_each_export(const struct elf_file *file,
			  void (*visit)(void *context, const struct elf_symbol *symbol),
			  void *context)
{
	enum {
		PREFETCHED_NAMES = 16
	};
	struct span symbols = dynamic_table(file, DT_SYMTAB);
	struct span strings = dynamic_table(file, DT_STRTAB);
	uint64_t count = dynamic_symbol_count(file);
	GElf_Sym raw, ahead;

	for (uint64_t i = 0; i < count && read_entry(&symbols, i, &raw, sizeof(raw)); i++) {
		// Names lie in no order, and a large library's are mostly not in the CPU's cache.
		if (read_entry(&symbols, i + PREFETCHED_NAMES, &ahead, sizeof(ahead)) &&
		    ahead.st_name < strings.size)
			prefetch(strings.bytes + ahead.st_name);
		if (!is_defined(&raw, STT_FUNC))
			continue;

		struct elf_symbol symbol = symbol_of(&raw, string_at(&strings, raw.st_name));

		if (*symbol.name)
			visit(context, &symbol);
	}
}

static GElf_Sym exported_object(const struct elf_file *file, const char *name)
{
	struct span symbols = dynamic_table(file, DT_SYMTAB);
	struct span strings = dynamic_table(file, DT_STRTAB);
	uint64_t count = dynamic_symbol_count(file);
	GElf_Sym raw;

	for (uint64_t i = 0; i < count && read_entry(&symbols, i, &raw, sizeof(raw)); i++)
		if (GELF_ST_TYPE(raw.st_info) == STT_OBJECT && raw.st_shndx != SHN_UNDEF &&
		    !strcmp(string_at(&strings, raw.st_name) ?: "", name))
			return raw;
	return (GElf_Sym){0};
}

uint64_t elf_file_exported_object(const struct elf_file *file, const char *name)
{
	return exported_object(file, name).st_value;
}

uint64_t elf_file_exported_size(const struct elf_file *file, const char *name)
{
	return exported_object(file, name).st_size;
}

static void each_symbol(const struct elf_file *file, int type,
			void (*visit)(void *context, const struct elf_symbol *symbol),
			void *context)
{
	GElf_Shdr header;
	GElf_Sym raw;

	for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
		Elf_Data *data = gelf_getshdr(section, &header) && header.sh_type == SHT_SYMTAB
					 ? elf_getdata(section, NULL)
					 : NULL;

		for (int i = 0; data && gelf_getsym(data, i, &raw); i++) {
			if (!is_defined(&raw, type))
				continue;

			struct elf_symbol symbol =
				symbol_of(&raw, elf_strptr(file->elf, header.sh_link, raw.st_name));

			if (*symbol.name)
				visit(context, &symbol);
		}
	}
}

void elf_file_each_function(const struct elf_file *file,
			    void (*visit)(void *context, const struct elf_symbol *symbol),
			    void *context)
{
	elf_file_each_export(file, visit, context);
	each_symbol(file, STT_FUNC, visit, context);
}

void elf_file_each_variable(const struct elf_file *file,
			    void (*visit)(void *context, const struct elf_symbol *symbol),
			    void *context)
{
	each_symbol(file, STT_OBJECT, visit, context);
}

uint64_t elf_file_slot_target(const struct elf_file *file, uint64_t slot)
{
	static const int64_t tags[][2] = {{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}};
	struct span symbols = dynamic_table(file, DT_SYMTAB);
	GElf_Rela relocation;
	GElf_Sym symbol;

	for (size_t which = 0; which < ARRAY_SIZE(tags); which++) {
		struct span table = dynamic_table(file, tags[which][0]);

		table.size = MIN(table.size, dynamic_value(file, tags[which][1]));
		for (uint64_t i = 0; read_entry(&table, i, &relocation, sizeof(relocation)); i++)
			if (relocation.r_offset == slot &&
			    read_entry(&symbols, GELF_R_SYM(relocation.r_info), &symbol,
				       sizeof(symbol)) &&
			    is_defined(&symbol, STT_FUNC))
				return symbol.st_value;
	}
	return 0;
}

bool elf_file_is_static_program(const struct elf_file *file)
{
	GElf_Ehdr header;

	return gelf_getehdr(file->elf, &header) && header.e_entry && !*elf_file_soname(file) &&
	       !elf_file_segment(file, PT_INTERP, &(GElf_Phdr){0});
}
