#include "record/heapscan/traits.h"

#include <string.h>

enum {
	MOST_OF_START_CALL_MAIN = 512, // bytes
};

static bool ends_with(const char *text, const char *end)
{
	return strlen(text) >= strlen(end) && !strcmp(text + strlen(text) - strlen(end), end);
}

static void note_symbol(void *context, const struct elf_symbol *symbol)
{
	static const struct {
		const char *name;
		enum ending_kind kind;
	} endings[] = {
		{"exit", ENDS_BY_EXIT},
		{"quick_exit", ENDS_BY_EXIT},
		{"abort", ENDS_BY_SIGNAL},
		{"raise", ENDS_BY_SIGNAL},
	};
	struct traits *traits = context;

	traits->has_glibc |=
		!strcmp(symbol->name, "malloc_info") || !strcmp(symbol->name, "__libc_setup_tls");
	traits->has_jemalloc |= ends_with(symbol->name, "sdallocx");
	traits->has_mimalloc |= !strcmp(symbol->name, "mi_malloc");
	traits->has_tcmalloc |= !strcmp(symbol->name, "tc_malloc") ||
				!strcmp(symbol->name, "TCMallocInternalMalloc");
	for (size_t i = 0; i < ARRAY_SIZE(endings); i++)
		if (!strcmp(symbol->name, endings[i].name))
			range_set_add(&traits->ending_functions, symbol->address,
				      symbol->address + symbol->size, endings[i].kind);
	if (!strcmp(symbol->name, "__libc_start_main") ||
	    !strcmp(symbol->name, "__libc_start_call_main"))
		range_set_add(&traits->callers_of_main, symbol->address,
			      symbol->address + symbol->size, 0);
}

// glibc's other functions on the way to the exit. A static program may have its own of such a name,
// so there one counts only beside its companion.
static const struct {
	const char *name, *companion;
	uint32_t named_arguments; // if it takes a variable number
} exit_paths[] = {
	{"__run_exit_handlers", "__run_exit_handlers", 0},
	{"err", "__vwarn_internal", 2},
	{"errx", "__vwarn_internal", 2},
	{"verr", "__vwarn_internal", 0},
	{"verrx", "__vwarn_internal", 0},
	{"error", "__error_internal", 3},
	{"error_at_line", "__error_internal", 5},
	{"error_tail", "__error_internal", 0},
	{"__error_internal", "__error_internal", 0},
	{"__error_at_line_internal", "__error_internal", 0},
};

struct exit_path_search {
	uint64_t start, end;
	bool has_companion;
};

static void note_exit_path(void *context, const struct elf_symbol *symbol)
{
	struct exit_path_search *found = context;

	for (size_t i = 0; i < ARRAY_SIZE(exit_paths); i++) {
		found[i].has_companion |= !strcmp(symbol->name, exit_paths[i].companion);
		// Local symbols come first, so a global one wins.
		if (!strcmp(symbol->name, exit_paths[i].name))
			found[i].end = (found[i].start = symbol->address) + symbol->size;
	}
}

static void find_exit_paths(struct traits *traits, const struct elf_file *file, bool is_shared_libc)
{
	struct exit_path_search found[ARRAY_SIZE(exit_paths)] = {0};

	elf_file_each_function(file, note_exit_path, found);
	for (size_t i = 0; i < ARRAY_SIZE(exit_paths); i++)
		if (is_shared_libc || found[i].has_companion)
			range_set_add(&traits->exit_paths, found[i].start, found[i].end,
				      exit_paths[i].named_arguments);
}

static void note_variable(void *context, const struct elf_symbol *symbol)
{
	struct traits *traits = context;

	if (!strcmp(symbol->name, "_ZN8tcmalloc6Static14central_cache_E"))
		range_set_add(&traits->tcmalloc_data, symbol->address,
			      symbol->address + symbol->size, 0);
}

static struct traits *read_file(const struct elf_file *file)
{
	struct traits *traits = xcalloc(1, sizeof(*traits));
	const char *soname = elf_file_soname(file);
	const bool is_shared_libc = !strncmp(soname, "libc.", strlen("libc."));
	GElf_Phdr segment;

	elf_file_each_function(file, note_symbol, traits);
	if (traits->has_glibc)
		find_exit_paths(traits, file, is_shared_libc);
	// There, __libc_start_call_main has no symbol. It lies just before __libc_start_main.
	if (is_shared_libc && traits->has_glibc && traits->callers_of_main.count)
		traits->callers_of_main.items[0].start -= MOST_OF_START_CALL_MAIN;
	if (traits->has_tcmalloc)
		elf_file_each_variable(file, note_variable, traits);
	for (int i = 0; gelf_getphdr(file->elf, i, &segment); i++) {
		uint64_t start = segment.p_vaddr, end = start + segment.p_memsz;

		if (segment.p_type != PT_LOAD)
			continue;
		if ((segment.p_flags & PF_X) && is_shared_libc)
			range_set_add(&traits->shared_libc_code, start, end, 0);
		if ((segment.p_flags & PF_W) && traits->has_glibc)
			range_set_add(&traits->glibc_data, start, start + segment.p_filesz, 0);
		if ((segment.p_flags & PF_W) && strstr(soname, "tcmalloc"))
			range_set_add(&traits->tcmalloc_data, start, end, 0);
	}
	return traits;
}

static void add_moved(range_set *to, const range_set *from, uint64_t bias)
{
	vec_for_each (range, from)
		range_set_add(to, range->start + bias, range->end + bias, range->tag);
}

void traits_read(struct traits *traits, const struct space *space, struct map *cache)
{
	vec_for_each (mapping, &space->mappings) {
		struct map_slot *slot =
			mapping->file ? map_slot(cache, mapping->file->identity) : NULL;

		if (!slot)
			continue;
		if (!slot->pointer)
			slot->pointer = read_file(module_file(mapping->file->module));

		const struct traits *files = slot->pointer;

		traits->has_glibc |= files->has_glibc;
		traits->has_jemalloc |= files->has_jemalloc;
		traits->has_mimalloc |= files->has_mimalloc;
		traits->has_tcmalloc |= files->has_tcmalloc;
		add_moved(&traits->ending_functions, &files->ending_functions, mapping->bias);
		add_moved(&traits->exit_paths, &files->exit_paths, mapping->bias);
		add_moved(&traits->callers_of_main, &files->callers_of_main, mapping->bias);
		add_moved(&traits->shared_libc_code, &files->shared_libc_code, mapping->bias);
		add_moved(&traits->glibc_data, &files->glibc_data, mapping->bias);
		add_moved(&traits->tcmalloc_data, &files->tcmalloc_data, mapping->bias);
	}
}

void traits_free(struct traits *traits)
{
	vec_free(&traits->ending_functions);
	vec_free(&traits->exit_paths);
	vec_free(&traits->callers_of_main);
	vec_free(&traits->shared_libc_code);
	vec_free(&traits->glibc_data);
	vec_free(&traits->tcmalloc_data);
}

void traits_free_cache(struct map *cache)
{
	map_for_each (slot, cache) {
		traits_free(slot->pointer);
		free(slot->pointer);
	}
	map_free(cache);
}
