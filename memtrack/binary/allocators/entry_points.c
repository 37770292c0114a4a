#include "binary/allocators/entry_points.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "binary/symbols/names.h"
#include "util/map.h"
#include "util/vec.h"

static VEC(struct entry_point) table;
static struct map by_hash;
static struct map prefixed_copies; // an index and a family -> the index of that family's copy
static bool has_qualified_names;

static uint64_t hash_symbol(const char *symbol)
{
	return XXH3_64bits(symbol, strlen(symbol)) | 1;
}

static const char *event_name(const char *symbol)
{
	static const char *const operators[][2] = {
		{"_Znw", "operator new"},
		{"_Zna", "operator new[]"},
		{"_Zdl", "operator delete"},
		{"_Zda", "operator delete[]"},
	};

	for (size_t i = 0; i < ARRAY_SIZE(operators); i++)
		if (!strncmp(symbol, operators[i][0], 4))
			return operators[i][1];
	return symbol;
}

static void add(const char *symbol, const struct shape *shape, unsigned int traits,
		enum allocator_family family)
{
	map_slot(&by_hash, hash_symbol(symbol))->value = table.count;
	vec_push(&table, {symbol, event_name(symbol), *shape, traits, family});
}

static uint64_t copy_key(size_t index, enum allocator_family family)
{
	return (index + 1) << 8 | family;
}

// Under a prefix, a function of the C API belongs to that prefix's allocator, and not to malloc's.
static void add_prefixed_copies(enum allocator_family family)
{
	for (size_t i = 0, count = table.count; i < count; i++) {
		struct entry_point copy = table.items[i];

		if (copy.family != FAMILY_OF_MALLOC || !(copy.traits & TRAIT_PREFIXED))
			continue;
		copy.family = family;
		map_slot(&prefixed_copies, copy_key(i, family))->value = table.count;
		vec_push(&table, copy);
	}
}

static void load_table(void)
{
	enum {
		PREFIXED = TRAIT_PREFIXED,
		SIGNATURE = TRAIT_SIGNATURE,
		THROWS = TRAIT_THROWS,
		NEW = TRAIT_NEW,
		DELETE = TRAIT_DELETE,
		FREES_ON_FAILURE = TRAIT_FREES_ON_FAILURE,
		ARENA_FLAGS = TRAIT_ARENA_FLAGS,
		WRAPPER = TRAIT_WRAPPER,
		INNER = TRAIT_INNER,
		ALIGNS = TRAIT_ALIGNS,
		NAMES_PART = TRAIT_NAMES_PART,
		NAMES_GROUP = TRAIT_NAMES_GROUP,
	};
	static const struct {
		const char *symbol, *shape;
		unsigned int traits;
		enum allocator_family family;
	} rows[] = {
#define FAMILY(name) {.family = FAMILY_##name},
#define ENTRY_POINT(symbol, shape, traits) {symbol, shape, traits},
#include "binary/allocators/entry_points.def"
#undef ENTRY_POINT
#undef FAMILY
	};
	enum allocator_family family = FAMILY_OTHER;

	if (table.count)
		return;
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		struct shape shape;

		if (!rows[i].symbol)
			family = rows[i].family;
		else if (shape_parse(rows[i].shape, &shape))
			abort();
		else
			add(rows[i].symbol, &shape, rows[i].traits, family);
	}
	add_prefixed_copies(FAMILY_JEMALLOC);
	add_prefixed_copies(FAMILY_OTHER);
}

size_t entry_point_count(void)
{
	load_table();
	return table.count;
}

const struct entry_point *entry_point_at(size_t index)
{
	load_table();
	return &table.items[index];
}

static int find_exact(const char *symbol)
{
	const struct map_slot *slot = map_find(&by_hash, hash_symbol(symbol));

	return slot && !strcmp(table.items[slot->value].symbol, symbol) ? (int)slot->value : -1;
}

// Clang's -fsanitize=alloc-token calls malloc as __alloc_token_malloc or __alloc_token_N_malloc.
static const char *without_token(const char *symbol)
{
	static const char prefix[] = "__alloc_token_";

	if (strncmp(symbol, prefix, strlen(prefix)) != 0)
		return symbol;
	symbol += strlen(prefix);

	size_t digits = strspn(symbol, "0123456789");

	return digits && symbol[digits] == '_' ? symbol + digits + 1 : symbol;
}

static bool has_trait(int index, unsigned int traits)
{
	return index >= 0 && (table.items[index].traits & traits);
}

int entry_point_find_after_prefix(const char *rest, enum allocator_family family)
{
	load_table();

	int index = find_exact(rest);

	if (!has_trait(index, TRAIT_PREFIXED))
		return -1;

	const struct map_slot *copy = map_find(&prefixed_copies, copy_key((size_t)index, family));

	return copy ? (int)copy->value : index;
}

// The compiler's suffixes that only rename a function, or split it and keep its leading arguments.
static bool keeps_arguments(const char *suffixes)
{
	static const char *const harmless[] = {".lto_priv.", ".llvm.", ".part."};

	for (size_t i = 0; i < ARRAY_SIZE(harmless); i++)
		if (!strncmp(suffixes, harmless[i], strlen(harmless[i]))) {
			suffixes += strlen(harmless[i]);
			return keeps_arguments(suffixes + strspn(suffixes, "0123456789"));
		}
	return !*suffixes;
}

int entry_point_find_inlining(const char *symbol)
{
	char name[128];
	size_t length = strcspn(symbol, ".");

	if (length >= sizeof(name) || !keeps_arguments(symbol + length))
		return -1;
	memcpy(name, symbol, length);
	name[length] = '\0';
	load_table();

	int index = find_exact(name);

	if (has_trait(index, TRAIT_WRAPPER | TRAIT_INNER))
		return index;
	// jemalloc's private names may have any namespace in front.
	for (const char *rest = name; (rest = strstr(rest, "je_")); rest++)
		if (has_trait(find_exact(rest), TRAIT_INNER))
			return find_exact(rest);
	return -1;
}

int entry_point_find(const char *symbol)
{
	static const char *const prefixes[] = {"je_", "_rjem_"};

	load_table();

	int index = find_exact(without_token(symbol));

	for (size_t i = 0; index < 0 && i < ARRAY_SIZE(prefixes); i++)
		if (!strncmp(symbol, prefixes[i], strlen(prefixes[i])))
			return entry_point_find_after_prefix(symbol + strlen(prefixes[i]),
							     FAMILY_JEMALLOC);
	// Clones such as .cold and .part are not the function's entry.
	if (index < 0 && has_qualified_names && symbol[0] == '_' && !strchr(symbol, '.')) {
		AUTO_FREE char *name = name_for_people(symbol);

		index = find_exact(name);
	}
	return has_trait(index, TRAIT_WRAPPER | TRAIT_INNER) ? -1 : index;
}

const char *entry_point_add(const char *definition)
{
	const char *colon = strrchr(definition, ':');
	struct shape shape;

	if (!colon || colon == definition)
		return "it must be FUNCTION:SHAPE";

	const char *problem = shape_parse(colon + 1, &shape);

	if (problem)
		return problem;
	if (shape.kind > SHAPE_SELECT)
		return "that shape is only for the allocators that memtrack knows";

	char *symbol = xasprintf("%.*s", (int)(colon - definition), definition);

	load_table();
	has_qualified_names |= strstr(symbol, "::") != NULL;
	add(symbol, &shape, TRAIT_CUSTOM, FAMILY_CUSTOM);
	return NULL;
}
