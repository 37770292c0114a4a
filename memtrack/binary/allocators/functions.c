#include "binary/allocators/functions.h"

#include <string.h>

#include "binary/allocators/prefixes.h"
#include "binary/allocators/symbols.h"
#include "util/map.h"

struct search {
	struct allocator_functions *found;
	struct module *module;
	struct map entry_points; // address -> the first entry point with it, counting from 1
	struct map others;       // address -> role
	struct map wrappers, inner_functions; // like `entry_points`
	struct prefix_search prefixes;
	uint64_t malloc_info;
	bool is_go, is_redis, is_libc, has_plain_jemalloc, has_libcs_malloc;
	bool has_allocators_new; // operator new comes with an allocator that is linked in
};

static void note_entry_point(struct search *search, struct map *map, uint64_t address, int index)
{
	struct map_slot *slot = map_slot(map, address);

	if (!slot->value || slot->value > (uint64_t)index + 1)
		slot->value = (uint64_t)index + 1;
	search->found->has_signature |= entry_point_at((size_t)index)->traits & TRAIT_SIGNATURE;
}

static void note_inlining(struct search *search, const struct elf_symbol *symbol)
{
	int index = entry_point_find_inlining(symbol->name);

	if (index >= 0)
		note_entry_point(search,
				 entry_point_at((size_t)index)->traits & TRAIT_INNER
					 ? &search->inner_functions
					 : &search->wrappers,
				 symbol->address, index);
	// zlib has a zcalloc too, with other arguments.
	search->is_redis |= !strcmp(symbol->name, "zmalloc_used_memory");
}

static bool has_prefix(const char *text, const char *prefix)
{
	return !strncmp(text, prefix, strlen(prefix));
}

static void note_symbol(void *context, const struct elf_symbol *symbol)
{
	static const struct {
		const char *symbol;
		enum function_role role;
	} others[] = {
		{"_dl_debug_state", ROLE_OF_LOADER},
		{"__cxa_allocate_exception", ROLE_OF_EXCEPTION},
		{"ptrace", ROLE_OF_PTRACE},
		{"execve", ROLE_OF_EXEC},
	};
	struct search *search = context;
	struct allocator_functions *found = search->found;
	int index = entry_point_find(symbol->name);

	if (!strcmp(symbol->name, "malloc"))
		found->malloc = symbol->address;
	else if (!strcmp(symbol->name, "free"))
		found->free = symbol->address;
	else if (!strcmp(symbol->name, "_ZdlPv"))
		found->delete = symbol->address;
	else if (!strcmp(symbol->name, "malloc_info"))
		search->malloc_info = symbol->address;
	else if (!strcmp(symbol->name, "abort"))
		found->abort = symbol->address;
	search->has_plain_jemalloc |= !strcmp(symbol->name, "mallocx");
	search->has_libcs_malloc |= !strcmp(symbol->name, "_int_malloc") ||
				    !strcmp(symbol->name, "__malloc_alloc_meta");
	// Go's functions, whose names all have a dot, take arguments in other registers, and their
	// stacks move.
	if (index >= 0 && search->is_go && strchr(symbol->name, '.')) {
		found->has_go_allocator = true;
		return;
	}
	if (index >= 0) {
		note_entry_point(search, &search->entry_points, symbol->address, index);
		return;
	}
	prefix_search_note(&search->prefixes, symbol);
	note_inlining(search, symbol);
	search->is_libc |= !strcmp(symbol->name, "__libc_start_main");
	search->has_allocators_new |= !strcmp(symbol->name, "tc_new") ||
				      !strcmp(symbol->name, "TCMallocInternalNew") ||
				      has_prefix(symbol->name, "_Z13fallback_impl");
	for (size_t i = 0; i < ARRAY_SIZE(others); i++)
		if (!strcmp(symbol->name, others[i].symbol))
			map_slot(&search->others, symbol->address)->value = others[i].role;
	found->has_signature |= !strcmp(symbol->name, "TCMallocInternalMalloc");
	found->has_leak_sanitizer |= !strcmp(symbol->name, "__lsan_do_leak_check");
}

// Its malloc.c runs from malloc to malloc_info.
static bool is_glibc(const struct search *search)
{
	enum {
		MAX_SPAN = 64 << 10
	};
	const struct allocator_functions *found = search->found;

	return found->malloc && found->free && !found->has_signature &&
	       !found->has_restartable_sequences && search->malloc_info - found->malloc <= MAX_SPAN;
}

// As a thread ends, glibc passes its cached blocks to free() a second time, from a function that
// has no exported name. It is known by its place: inside malloc.c.
static void add_glibc_housekeeping(const struct search *search)
{
	struct allocator_functions *found = search->found;
	struct code code = elf_file_code_at(module_file(search->module), found->malloc);
	struct instruction call;
	uint64_t start, end;

	for (uint64_t at = found->malloc; at < search->malloc_info && code_decode(&code, at, &call);
	     at = call.next)
		if (call.flow == FLOW_CALL && call.target == found->free &&
		    module_function_bounds(search->module, at, &start, &end) &&
		    !map_find(&search->entry_points, start)) {
			vec_push(&found->list, {start, ROLE_OF_HOUSEKEEPING});
			call.next = end;
		}
}

static bool is_programs_own(const struct search *search, unsigned int traits)
{
	const struct allocator_functions *found = search->found;

	if (traits & (TRAIT_CUSTOM | TRAIT_WRAPPER))
		return true;
	if (*elf_file_soname(module_file(search->module)) &&
	    (found->has_signature || found->is_cpp_runtime))
		return false;
	if (traits & TRAIT_CALLS_HANDLER)
		return !search->has_allocators_new;
	return !found->has_signature && !search->is_libc;
}

static void add_entry_point(const struct search *search, uint64_t address, size_t index)
{
	struct allocator_functions *found = search->found;
	const struct entry_point *entry_point = entry_point_at(index);

	if (found->is_cpp_runtime && (entry_point->traits & TRAIT_DELETE))
		return;
	vec_push(&found->list, {address, ROLE_OF_ENTRY_POINT, (uint16_t)index,
				is_programs_own(search, entry_point->traits)});
	found->has_allocator |= shape_allocates(&entry_point->shape) && !found->is_cpp_runtime;
}

static void add_prefixed_functions(struct search *search)
{
	prefixed_functions functions = {0};

	if (search->inner_functions.count)
		elf_file_each_variable(module_file(search->module), prefix_search_note,
				       &search->prefixes);
	prefix_search_finish(&search->prefixes, search->module, &functions);
	vec_for_each (function, &functions)
		note_entry_point(search, &search->entry_points, function->address,
				 function->entry_point);
	vec_free(&functions);
}

// Where the allocator was inlined, the wrappers that memtrack knows become entry points. An inner
// function that still has other callers does too, so that the recorder hears when they run.
static void add_inlined_functions(struct search *search, outside_calls *bypasses)
{
	outside_calls calls = {0};

	find_outside_calls(search->module, &search->inner_functions, &search->entry_points, &calls);
	if (calls.count && search->is_redis)
		map_for_each (slot, &search->wrappers)
			note_entry_point(search, &search->entry_points, slot->key,
					 (int)slot->value - 1);
	vec_for_each (call, &calls) {
		if (map_find(&search->entry_points, call->caller))
			continue;
		note_entry_point(
			search, &search->entry_points, call->inner_function,
			(int)map_find(&search->inner_functions, call->inner_function)->value - 1);
		if (bypasses)
			vec_push(bypasses, *call);
	}
	vec_free(&calls);
}

static void note_heap_support(const struct search *search)
{
	const struct allocator_functions *found = search->found;
	struct module *module = search->module;
	struct heap_support support = {.is_known = true};

	vec_for_each (function, &found->list) {
		const struct entry_point *entry_point = entry_point_at(function->entry_point);
		enum shape_kind kind = entry_point->shape.kind;

		if (function->role != ROLE_OF_ENTRY_POINT)
			continue;
		if (kind == SHAPE_SELECT || kind == SHAPE_CONTROL)
			support.families |= 1U << entry_point->family;
		support.shares_heaps |= kind == SHAPE_PART;
	}
	// A static program has the C library's malloc beside a prefixed allocator.
	if (found->malloc && search->has_plain_jemalloc)
		support.malloc_family = FAMILY_JEMALLOC;
	else if (found->malloc && !search->has_libcs_malloc &&
		 (support.families & 1U << FAMILY_MIMALLOC))
		support.malloc_family = FAMILY_MIMALLOC;
	_Static_assert(sizeof(support) == sizeof(*module_allocator_notes(module)), "it must fit");
	memcpy(module_allocator_notes(module), &support, sizeof(support));
}

static void find(struct allocator_functions *found, struct module *module, outside_calls *bypasses)
{
	const struct elf_file *file = module_file(module);
	const char *soname = elf_file_soname(file);
	GElf_Shdr header;
	struct search search = {found, module,
				.is_go = elf_file_section(file, ".go.buildinfo", &header)};

	*found = (struct allocator_functions){
		.has_restartable_sequences = elf_file_section(file, "__rseq_cs", &header),
		.is_cpp_runtime = has_prefix(soname, "libstdc++.") ||
				  has_prefix(soname, "libc++.") || has_prefix(soname, "libc++abi."),
	};
	each_allocator_candidate(module, note_symbol, &search);
	add_prefixed_functions(&search);
	add_inlined_functions(&search, bypasses);
	// Before glibc 2.32 the loader exports a private allocator for its own start-up.
	if (has_prefix(soname, "ld-linux"))
		map_free(&search.entry_points);
	found->is_glibc = is_glibc(&search);
	map_for_each (slot, &search.entry_points)
		if (elf_file_offset_of(file, slot->key))
			add_entry_point(&search, slot->key, slot->value - 1);
	if (found->is_glibc)
		add_glibc_housekeeping(&search);
	map_for_each (slot, &search.others)
		if (elf_file_offset_of(file, slot->key))
			vec_push(&found->list, {slot->key, (enum function_role)slot->value});
	note_heap_support(&search);
	map_free(&search.entry_points);
	map_free(&search.others);
	map_free(&search.wrappers);
	map_free(&search.inner_functions);
}

void allocator_functions_find(struct allocator_functions *found, struct module *module)
{
	find(found, module, NULL);
}

struct heap_support allocator_heap_support(struct module *module)
{
	struct heap_support support;

	if (!*module_allocator_notes(module))
		allocator_functions_find_bypasses(module, NULL);
	memcpy(&support, module_allocator_notes(module), sizeof(support));
	return support;
}

static void note_snmalloc(void *is_found, const struct elf_symbol *symbol)
{
	*(bool *)is_found |= !strcmp(symbol->name, "__malloc_end_pointer") ||
			     !strcmp(symbol->name, "sn___malloc_end_pointer") ||
			     !strcmp(symbol->name, "sn_rust_alloc");
}

bool allocator_frees_own_records(const struct module *module)
{
	const char *soname = elf_file_soname(module_file(module));
	bool has_snmalloc = strstr(soname, "snmalloc");

	if (!*soname)
		elf_file_each_function(module_file(module), note_snmalloc, &has_snmalloc);
	return has_snmalloc || (strstr(soname, "libmimalloc") && strstr(soname, ".so.3"));
}

void allocator_functions_find_bypasses(struct module *module, outside_calls *calls)
{
	struct allocator_functions found;

	find(&found, module, calls);
	vec_free(&found.list);
}

static bool function_bounds(void *module, uint64_t address, uint64_t *start, uint64_t *end)
{
	return module_function_bounds(module, address, start, end);
}

static uint64_t slot_target(void *module, uint64_t slot)
{
	return elf_file_slot_target(module_file(module), slot);
}

struct code_image code_image_of(struct module *module, uint64_t address)
{
	return (struct code_image){elf_file_code_at(module_file(module), address), module,
				   function_bounds, slot_target};
}
