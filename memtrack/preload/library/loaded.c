#include "preload/library/loaded.h"

#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>

struct tables {
	Elf64_Sym *symbols;
	const char *names, *soname;
	const uint32_t *gnu_hash, *hash;
	const uint16_t *versions;
	int protection;
};

struct search {
	const char *name;
	uint32_t hash;
	bool (*visit)(const struct definition *, void *);
	void *context;
	bool passed_us;
};

static const Elf64_Dyn *find_dynamic(const struct dl_phdr_info *object)
{
	for (int i = 0; i < object->dlpi_phnum; i++)
		if (object->dlpi_phdr[i].p_type == PT_DYNAMIC)
			return (const Elf64_Dyn *)(object->dlpi_addr +
						   object->dlpi_phdr[i].p_vaddr);
	return NULL;
}

static int protection_at(const struct dl_phdr_info *object, const void *address)
{
	for (int i = 0; i < object->dlpi_phnum; i++) {
		const Elf64_Phdr *load = &object->dlpi_phdr[i];

		if (load->p_type == PT_LOAD &&
		    (uintptr_t)address - object->dlpi_addr - load->p_vaddr < load->p_memsz)
			return PROT_READ | (load->p_flags & PF_W ? PROT_WRITE : 0) |
			       (load->p_flags & PF_X ? PROT_EXEC : 0);
	}
	return PROT_NONE;
}

static struct tables read_tables(const struct dl_phdr_info *object)
{
	struct tables tables = {0};
	size_t soname = 0;

	for (const Elf64_Dyn *entry = find_dynamic(object); entry && entry->d_tag; entry++) {
		// glibc relocates these entries in place; musl and the vDSO do not.
		uintptr_t value = entry->d_un.d_ptr;
		void *address =
			(void *)(value < object->dlpi_addr ? value + object->dlpi_addr : value);

		if (entry->d_tag == DT_SYMTAB)
			tables.symbols = address;
		else if (entry->d_tag == DT_STRTAB)
			tables.names = address;
		else if (entry->d_tag == DT_GNU_HASH)
			tables.gnu_hash = address;
		else if (entry->d_tag == DT_HASH)
			tables.hash = address;
		else if (entry->d_tag == DT_VERSYM)
			tables.versions = address;
		else if (entry->d_tag == DT_SONAME)
			soname = value;
	}
	tables.soname = tables.names ? tables.names + soname : "";
	tables.protection = protection_at(object, tables.symbols);
	return tables;
}

static bool defines(const struct tables *tables, uint32_t index, const char *name)
{
	enum {
		OLD_VERSION = 0x8000
	};
	const Elf64_Sym *symbol = &tables->symbols[index];

	return symbol->st_shndx != SHN_UNDEF &&
	       !(tables->versions && (tables->versions[index] & OLD_VERSION)) &&
	       !strcmp(tables->names + symbol->st_name, name);
}

static Elf64_Sym *find_symbol(const struct tables *tables, const struct search *search)
{
	if (!tables->symbols || !tables->names)
		return NULL;
	if (!tables->gnu_hash || !tables->gnu_hash[0]) {
		for (uint32_t i = 1; tables->hash && i < tables->hash[1]; i++)
			if (defines(tables, i, search->name))
				return &tables->symbols[i];
		return NULL;
	}

	uint32_t bucket_count = tables->gnu_hash[0], first = tables->gnu_hash[1];
	const uint32_t *buckets = tables->gnu_hash + 4 + (size_t)2 * tables->gnu_hash[2];
	const uint32_t *hashes = buckets + bucket_count;

	for (uint32_t i = buckets[search->hash % bucket_count]; i && i >= first; i++) {
		if ((hashes[i - first] | 1) == (search->hash | 1) &&
		    defines(tables, i, search->name))
			return &tables->symbols[i];
		if (hashes[i - first] & 1)
			break;
	}
	return NULL;
}

static int search_object(struct dl_phdr_info *object, size_t size, void *context)
{
	struct search *search = context;

	(void)size;
	if (object->dlpi_addr == (uintptr_t)library_start) {
		search->passed_us = true;
		return 0;
	}

	struct tables tables = read_tables(object);
	Elf64_Sym *symbol = find_symbol(&tables, search);

	if (!symbol)
		return 0;

	struct definition definition = {
		.address = (void *)(object->dlpi_addr + symbol->st_value),
		.symbol = symbol,
		.bias = object->dlpi_addr,
		.protection = tables.protection,
		.precedes_us = !search->passed_us,
		.in_cpp_runtime = !strncmp(tables.soname, "libstdc++.", 10) ||
				  !strncmp(tables.soname, "libc++", 6),
	};

	if (ELF64_ST_TYPE(symbol->st_info) == STT_GNU_IFUNC)
		definition.address =
			((void *(*)(unsigned long))definition.address)(getauxval(AT_HWCAP));
	return search->visit(&definition, search->context);
}

void loaded_each_definition(const char *name, bool (*visit)(const struct definition *, void *),
			    void *context)
{
	struct search search = {name, 5381, visit, context, false};

	for (const char *c = name; *c; c++)
		search.hash = search.hash * 33 + (unsigned char)*c;
	dl_iterate_phdr(search_object, &search);
}

static bool keep_first(const struct definition *definition, void *result)
{
	*(struct definition *)result = *definition;
	return true;
}

static bool keep_first_after_us(const struct definition *definition, void *result)
{
	return !definition->precedes_us && keep_first(definition, result);
}

struct definition loaded_next(const char *name)
{
	struct definition result = {0};

	loaded_each_definition(name, keep_first_after_us, &result);
	return result;
}

struct definition loaded_first(const char *name)
{
	struct definition result = {0};

	loaded_each_definition(name, keep_first, &result);
	return result;
}

static int find_own_path(struct dl_phdr_info *object, size_t size, void *path)
{
	(void)size;
	*(const char **)path = object->dlpi_name;
	return object->dlpi_addr == (uintptr_t)library_start;
}

const char *loaded_own_path(void)
{
	const char *path = NULL;

	dl_iterate_phdr(find_own_path, &path);
	return path;
}
