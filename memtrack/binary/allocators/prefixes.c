#include "binary/allocators/prefixes.h"

#include <string.h>

#include "binary/allocators/symbols.h"

static void add_prefix(struct prefix_search *search, const char *name, size_t length,
		       enum allocator_family family)
{
	vec_for_each (known, &search->prefixes)
		if (known->family == family && strlen(known->text) == length &&
		    !strncmp(known->text, name, length))
			return;
	vec_push(&search->prefixes, {xasprintf("%.*s", (int)length, name), family});
}

void prefix_search_note(void *search, const struct elf_symbol *symbol)
{
	static const struct {
		const char *ending;
		size_t kept; // how much of the ending belongs to the prefix
		enum allocator_family family;
	} signs[] = {
		{"dallocx", 0, FAMILY_JEMALLOC},
		{"sdallocx", 0, FAMILY_JEMALLOC},
		{"malloc_conf", 0, FAMILY_JEMALLOC},
		{"_mi_free", 1, FAMILY_MIMALLOC},
		{"sn_malloc_usable_size", 3, FAMILY_OTHER},
		{"scudo_malloc_usable_size", 6, FAMILY_OTHER},
	};
	size_t length = strlen(symbol->name);

	for (size_t i = 0; i < ARRAY_SIZE(signs); i++) {
		size_t ending = strlen(signs[i].ending);

		if (length >= ending && length - ending + signs[i].kept &&
		    !memcmp(symbol->name + length - ending, signs[i].ending, ending))
			add_prefix(search, symbol->name, length - ending + signs[i].kept,
				   signs[i].family);
	}
}

struct collection {
	const struct prefix *prefix;
	prefixed_functions *functions;
	bool allocates, frees;
};

static void collect(void *context, const struct elf_symbol *symbol)
{
	struct collection *collection = context;
	const struct prefix *prefix = collection->prefix;

	if (strncmp(symbol->name, prefix->text, strlen(prefix->text)) != 0)
		return;

	const char *rest = symbol->name + strlen(prefix->text);
	int index = prefix->family != FAMILY_MIMALLOC
			    ? entry_point_find_after_prefix(rest, prefix->family)
		    : !strncmp(rest, "mi_", 3) ? entry_point_find(rest)
					       : -1;

	if (index < 0)
		return;
	vec_push(collection->functions, {symbol->address, index});
	collection->allocates |= shape_allocates(&entry_point_at((size_t)index)->shape);
	collection->frees |= entry_point_at((size_t)index)->shape.kind == SHAPE_FREE;
}

void prefix_search_finish(struct prefix_search *search, struct module *module,
			  prefixed_functions *functions)
{
	vec_for_each (prefix, &search->prefixes) {
		struct collection collection = {prefix, functions};
		size_t before = functions->count;

		each_allocator_candidate(module, collect, &collection);
		if (!collection.allocates || !collection.frees)
			functions->count = before;
		free(prefix->text);
	}
	vec_free(&search->prefixes);
}
