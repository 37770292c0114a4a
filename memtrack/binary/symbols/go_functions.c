#include "binary/symbols/go_functions.h"

#include <string.h>

#define MAGIC_OF_1_18 0xfffffff0U
#define MAGIC_OF_1_20 0xfffffff1U

struct header {
	uint32_t magic, sizes;
	uint64_t functions, files, text_start;
	uint64_t names_at, units_at, files_at, lines_at, functions_at;
};

// One more entry than there are functions gives the end of the last.
struct entry {
	uint32_t start, details_at;
};

struct details {
	uint32_t start, name_at;
};

static struct span find_table(const struct elf_file *file)
{
	struct span table = elf_file_section_span(file, ".gopclntab");

	return table.bytes ? table : elf_file_section_span(file, ".data.rel.ro.gopclntab");
}

bool go_is_in(const struct elf_file *file)
{
	return find_table(file).bytes != NULL;
}

static bool read_at(const struct span *table, uint64_t offset, void *value, size_t size)
{
	if (offset > table->size || size > table->size - offset)
		return false;
	memcpy(value, table->bytes + offset, size);
	return true;
}

static void note_text_start(void *start, const struct elf_symbol *symbol)
{
	if (!strcmp(symbol->name, "runtime.text"))
		*(uint64_t *)start = symbol->address;
}

void go_each_function(const struct elf_file *file,
		      void (*visit)(void *context, const struct elf_symbol *symbol), void *context)
{
	struct span table = find_table(file);
	struct header header;
	struct entry pair[2];
	struct details details;

	if (!read_at(&table, 0, &header, sizeof(header)) ||
	    (header.magic != MAGIC_OF_1_18 && header.magic != MAGIC_OF_1_20))
		return;
	// The header may leave this for the loader to fill in.
	if (!header.text_start)
		elf_file_each_function(file, note_text_start, &header.text_start);
	for (uint64_t i = 0; header.text_start && i < header.functions; i++) {
		if (!read_at(&table, header.functions_at + i * sizeof(*pair), pair, sizeof(pair)) ||
		    !read_at(&table, header.functions_at + pair[0].details_at, &details,
			     sizeof(details)))
			return;

		uint64_t name_at = header.names_at + details.name_at;

		if (name_at < table.size && memchr(table.bytes + name_at, 0, table.size - name_at))
			visit(context, &(struct elf_symbol){(const char *)table.bytes + name_at,
							    header.text_start + pair[0].start,
							    pair[1].start - pair[0].start, true});
	}
}
