#include "binary/allocators/functions.h"

#include <string.h>

#include "util/map.h"

struct search {
	struct allocator_functions *found;
	struct module *module;
	struct map entry_points; // address -> the first entry point with it, counting from 1
	struct map others;       // address -> role
	uint64_t malloc_info;
	bool is_go;
};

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
	// Go's functions, whose names all have a dot, take arguments in other registers, and their
	// stacks move.
	if (index >= 0 && search->is_go && strchr(symbol->name, '.')) {
		found->has_go_allocator = true;
		return;
	}
	if (index >= 0) {
		struct map_slot *slot = map_slot(&search->entry_points, symbol->address);

		if (!slot->value || slot->value > (uint64_t)index + 1)
			slot->value = (uint64_t)index + 1;
		found->has_signature |= entry_point_at((size_t)index)->traits & TRAIT_SIGNATURE;
		return;
	}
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

static bool has_prefix(const char *text, const char *prefix)
{
	return !strncmp(text, prefix, strlen(prefix));
}

static void add_entry_point(struct allocator_functions *found, uint64_t address, size_t index)
{
	const struct entry_point *entry_point = entry_point_at(index);

	if (found->is_cpp_runtime && (entry_point->traits & TRAIT_DELETE))
		return;
	vec_push(&found->list, {address, ROLE_OF_ENTRY_POINT, (uint16_t)index});
	found->has_allocator |= entry_point->shape.kind != SHAPE_FREE && !found->is_cpp_runtime;
}

void allocator_functions_find(struct allocator_functions *found, struct module *module)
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
	elf_file_each_function(file, note_symbol, &search);
	// A stripped program may have an allocator linked in; a library exports its own.
	if (!*soname && module_debug_file(module))
		elf_file_each_function(module_debug_file(module), note_symbol, &search);
	// Before glibc 2.32 the loader exports a private allocator for its own start-up.
	if (has_prefix(soname, "ld-linux"))
		map_free(&search.entry_points);
	found->is_glibc = is_glibc(&search);
	map_for_each (slot, &search.entry_points)
		if (elf_file_offset_of(file, slot->key))
			add_entry_point(found, slot->key, slot->value - 1);
	if (found->is_glibc)
		add_glibc_housekeeping(&search);
	map_for_each (slot, &search.others)
		if (elf_file_offset_of(file, slot->key))
			vec_push(&found->list, {slot->key, (enum function_role)slot->value});
	map_free(&search.entry_points);
	map_free(&search.others);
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
