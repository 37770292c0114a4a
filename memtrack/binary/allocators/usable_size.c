#include "binary/allocators/usable_size.h"

#include <string.h>

#include "binary/allocators/entry_points.h"
#include "util/vec.h"

// One module may hold several allocators, whose functions differ by their prefix.
static const struct family {
	const char *prefix, *function;
	const char *proof; // a symbol that only this allocator has
} families[] = {
	{"mi_", "mi_usable_size", "mi_malloc"},
	{"tc_", "tc_malloc_size", "tc_malloc"},
	{"scalable_", "scalable_msize", "scalable_malloc"},
	{"je_", "je_malloc_usable_size", "je_mallocx"},
	{"_rjem_", "_rjem_malloc_usable_size", "_rjem_mallocx"},
	{"", "malloc_usable_size", "mallocx"},
	{"", "malloc_usable_size", "__scudo_print_stats"},
	{"", "malloc_usable_size", "__malloc_end_pointer"}, // snmalloc
	{"", "malloc_usable_size", "__TBB_malloc_proxy"},
	{"", "malloc_usable_size", "mi_malloc"},
	{"", "malloc_usable_size", "tc_malloc"},
	// musl, and glibc since it lost the hooks through which a program could replace malloc.
	{"", "malloc_usable_size", "_Fork"},
};

struct search {
	VEC(struct elf_symbol) entry_points;
	uint64_t functions[ARRAY_SIZE(families)];
	bool is_proven[ARRAY_SIZE(families)];
};

// These may be given another allocator's block. The C library's pass it on to whichever realloc or
// free the program has.
static bool takes_any_block(const char *symbol, const struct family *family)
{
	return !strcmp(symbol, "mi_cfree") ||
	       (!strcmp(family->proof, "_Fork") &&
		(!strcmp(symbol, "reallocarray") || !strcmp(symbol, "free_sized") ||
		 !strcmp(symbol, "free_aligned_sized")));
}

static void note_symbol(void *context, const struct elf_symbol *symbol)
{
	struct search *search = context;

	if (entry_point_find(symbol->name) >= 0)
		vec_push(&search->entry_points, *symbol);
	for (size_t i = 0; i < ARRAY_SIZE(families); i++) {
		if (!strcmp(symbol->name, families[i].function))
			search->functions[i] = symbol->address;
		search->is_proven[i] |= !strcmp(symbol->name, families[i].proof);
	}
}

// A program may have an operator new of its own, beside the allocator that is linked into it.
static bool belongs_to(const struct family *family, const char *symbol, bool is_library)
{
	if (*family->prefix)
		return !strncmp(symbol, family->prefix, strlen(family->prefix));
	if (!strncmp(symbol, "_Z", 2))
		return is_library;
	for (size_t i = 0; *families[i].prefix; i++)
		if (belongs_to(&families[i], symbol, is_library))
			return false;
	return true;
}

void usable_size_functions(struct module *module, struct map *functions)
{
	const struct elf_file *file = module_file(module);
	struct search search = {0};

	elf_file_each_function(file, note_symbol, &search);
	vec_for_each (symbol, &search.entry_points)
		for (size_t i = 0; i < ARRAY_SIZE(families); i++)
			if (search.is_proven[i] && search.functions[i] &&
			    !takes_any_block(symbol->name, &families[i]) &&
			    belongs_to(&families[i], symbol->name, *elf_file_soname(file)))
				map_slot(functions, symbol->address)->value = search.functions[i];
	vec_free(&search.entry_points);
}
