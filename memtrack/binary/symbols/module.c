#include "binary/symbols/module.h"

#include <pthread.h>
#include <string.h>

#include "binary/symbols/go_functions.h"
#include "binary/symbols/inflate.h"
#include "binary/symbols/names.h"
#include "binary/symbols/ranges.h"
#include "binary/symbols/source_map.h"
#include "binary/unwind/guess.h"
#include "binary/unwind/lookup.h"
#include "binary/unwind/prologue.h"

enum {
	MAX_INLINED = 64
};

// Everything but the files is read at first use: most modules are never in a stack.
struct module {
	bool has_judged_prologues, keeps_frame_pointers;
	char *path;
	struct elf_file *file, *debug_file;
	struct elf_file *shared_dwarf, *package; // until `sources` takes them
	struct viewpoint viewpoint; // for .dwo files; it keeps its root only if there may be any
	struct cfi_table eh_frame, debug_frame;
	range_list symbols, go_functions;
	struct source_map *sources;
	bool has_eh_frame, has_debug_frame, has_symbols, has_go_functions, has_sources;
	VEC(struct trace_frame) located;
	pthread_t reader; // while `is_being_read`, it owns `debug_file` and `sources`
	bool is_being_read;
	uint32_t allocator_notes;
};

struct module *module_new(struct elf_file *file, const struct viewpoint *viewpoint,
			  const char *path, const struct debug_search *search)
{
	struct module *module = xcalloc(1, sizeof(*module));
	GElf_Shdr header;

	module->path = xstrdup(path);
	module->file = file;
	module->viewpoint = viewpoint_copy(viewpoint);
	if (!elf_file_section(file, ".debug_info", &header))
		module->debug_file = debug_file_find(file, viewpoint, path, search)
					     ?: inflate_mini_debug_info(file);

	const struct elf_file *dwarf = module->debug_file ?: file;

	module->shared_dwarf = debug_file_find_shared(dwarf, viewpoint, search);
	// Units that are split keep their addresses here.
	if (elf_file_section(dwarf, ".debug_addr", &header))
		module->package = debug_file_find_package(viewpoint, path, search);
	else
		cleanup_close(&(int){TAKE_FD(module->viewpoint.root)});
	return module;
}

static void *read_sources(void *context)
{
	struct module *module = context;

	module->sources =
		source_map_open(module->debug_file ?: module->file, TAKE_PTR(module->shared_dwarf),
				TAKE_PTR(module->package), &module->viewpoint);
	return NULL;
}

void module_read_ahead(struct module *module)
{
	if (module->debug_file && !module->has_sources)
		module->has_sources = module->is_being_read =
			!pthread_create(&module->reader, NULL, read_sources, module);
}

void module_skip_sources(struct module *module)
{
	module->has_sources = true;
}

static void await_reader(struct module *module)
{
	if (TAKE(module->is_being_read, false))
		pthread_join(module->reader, NULL);
}

static void forget_located(struct module *module)
{
	vec_for_each (frame, &module->located) {
		free((char *)frame->function);
		free((char *)frame->signature);
	}
	module->located.count = 0;
}

void module_free(struct module *module)
{
	if (!module)
		return;
	await_reader(module);
	forget_located(module);
	vec_free(&module->located);
	source_map_close(module->sources);
	vec_free(&module->symbols);
	vec_free(&module->go_functions);
	elf_file_close(module->shared_dwarf);
	elf_file_close(module->package);
	viewpoint_close(&module->viewpoint);
	free(module->eh_frame.index);
	free(module->debug_frame.index);
	elf_file_close(module->debug_file);
	elf_file_close(module->file);
	free(module->path);
	free(module);
}

uint32_t *module_allocator_notes(struct module *module)
{
	return &module->allocator_notes;
}

const char *module_path(const struct module *module)
{
	return module->path;
}

const struct elf_file *module_file(const struct module *module)
{
	return module->file;
}

const struct elf_file *module_debug_file(struct module *module)
{
	await_reader(module);
	return module->debug_file;
}

struct Dwarf *module_dwarf(struct module *module)
{
	await_reader(module);
	if (!TAKE(module->has_sources, true))
		read_sources(module);
	return module->sources ? source_map_dwarf(module->sources) : NULL;
}

// Found through the program headers where possible, since those survive damage and stripping.
static const struct cfi_table *eh_frame(struct module *module)
{
	struct cfi_table *table = &module->eh_frame;
	GElf_Phdr segment;

	if (TAKE(module->has_eh_frame, true))
		return table;
	if (elf_file_segment(module->file, PT_GNU_EH_FRAME, &segment)) {
		table->header = (struct span){module->file->bytes + segment.p_offset,
					      segment.p_filesz, segment.p_vaddr};

		uint64_t address = cfi_header_frames_address(&table->header);

		if (address) {
			table->frames = elf_file_span_at(module->file, address);
			return table;
		}
	}
	table->frames = elf_file_section_span(module->file, ".eh_frame");
	cfi_index_build(table);
	return table;
}

static const struct cfi_table *debug_frame(struct module *module)
{
	struct cfi_table *table = &module->debug_frame;

	if (!TAKE(module->has_debug_frame, true)) {
		table->is_debug_frame = true;
		table->frames = elf_file_section_span(module->file, ".debug_frame");
		if (!table->frames.size && module_debug_file(module))
			table->frames = elf_file_section_span(module->debug_file, ".debug_frame");
		cfi_index_build(table);
	}
	return table;
}

// Of several names for one address, people know the public one: strdup, not __GI___strdup.
static void add_symbol(void *symbols, const struct elf_symbol *symbol)
{
	uint32_t rank = (uint32_t)symbol->is_local << 24 |
			(uint32_t)MIN(strspn(symbol->name, "_"), 0xffU) << 16 |
			(uint32_t)MIN(strcspn(symbol->name, "@"), 0xffffU);

	vec_push(
		(range_list *)symbols,
		{symbol->address, symbol->address + symbol->size, {.pointer = symbol->name}, rank});
}

static const struct range *find_go_function(struct module *module, uint64_t address)
{
	if (!TAKE(module->has_go_functions, true)) {
		go_each_function(module->file, add_symbol, &module->go_functions);
		ranges_sort(&module->go_functions);
	}
	return ranges_find(&module->go_functions, address);
}

// Go keeps frame pointers. Its CFI does not describe the places where it changes stacks.
static struct unwind_rule go_rule(const char *function)
{
	if (!strcmp(function, "runtime.asmcgocall"))
		return (struct unwind_rule){.kind = RULE_GO_CALLS_C};
	if (!strcmp(function, "runtime.goexit"))
		return (struct unwind_rule){.kind = RULE_COROUTINE};
	return (struct unwind_rule){.kind = RULE_FRAME_POINTER};
}

static bool has_cfi(void *module, uint64_t address)
{
	return cfi_find(eh_frame(module), address, &(struct cfi_entry){0});
}

// A static program also holds a C library, which may have been compiled in another way.
bool module_keeps_frame_pointers(struct module *module, uint64_t address)
{
	if (!TAKE(module->has_judged_prologues, true)) {
		struct code code = elf_file_code_at(module->file, address);

		module->keeps_frame_pointers = !elf_file_is_static_program(module->file) &&
					       prologue_is_usual(&code, has_cfi, module);
	}
	return module->keeps_frame_pointers;
}

struct unwind_rule module_rule(struct module *module, uint64_t pc, bool is_return_address)
{
	const struct range *go = is_return_address ? find_go_function(module, pc - 1) : NULL;

	if (go)
		return go_rule(go->pointer);

	struct span span = elf_file_span_at(module->file, pc - is_return_address);
	struct code code = elf_file_code_at(module->file, pc - is_return_address);
	struct unwind_rule rule = unwind_lookup(eh_frame(module), &span, pc, is_return_address);

	if (rule.kind == RULE_NONE)
		rule = unwind_lookup(debug_frame(module), &span, pc, is_return_address);
	if (rule.kind == RULE_NONE && is_return_address &&
	    module_keeps_frame_pointers(module, pc - 1))
		rule.kind = RULE_FRAME_POINTER;
	return rule.kind == RULE_NONE ? unwind_guess(&code, pc, is_return_address) : rule;
}

bool module_has_only_eh_frame(struct module *module)
{
	find_go_function(module, 0);
	return !module->go_functions.count && !debug_frame(module)->frames.size;
}

static const struct range *find_symbol(struct module *module, uint64_t address)
{
	if (!TAKE(module->has_symbols, true)) {
		elf_file_each_function(module->file, add_symbol, &module->symbols);
		if (module_debug_file(module))
			elf_file_each_function(module->debug_file, add_symbol, &module->symbols);
		ranges_sort(&module->symbols);
	}
	return ranges_find(&module->symbols, address) ?: find_go_function(module, address);
}

bool module_function_bounds(struct module *module, uint64_t address, uint64_t *start, uint64_t *end)
{
	struct cfi_entry entry;

	if (cfi_find(eh_frame(module), address, &entry)) {
		*start = entry.start;
		*end = entry.end;
		return true;
	}

	const struct range *symbol = find_symbol(module, address);

	if (symbol) {
		*start = symbol->start;
		*end = symbol->end;
	}
	return symbol != NULL;
}

static struct trace_frame frame_for_people(const struct source_frame *source, bool inlined)
{
	struct trace_frame frame = {.file = source->file, .line = source->line, .inlined = inlined};

	if (source->function) {
		AUTO_FREE char *signature = name_with_parameters(source->function);

		frame.function = name_for_people(source->function);
		if (signature && strcmp(signature, frame.function) != 0)
			frame.signature = TAKE_PTR(signature);
	}
	return frame;
}

struct trace_location module_locate(struct module *module, uint64_t address)
{
	struct source_frame frames[MAX_INLINED] = {0};
	const struct range *symbol = find_symbol(module, address);
	size_t count = 0;

	if (module_dwarf(module))
		count = source_map_lookup(module->sources, address, frames, MAX_INLINED);
	count = MAX(count, 1U);
	if (symbol)
		frames[count - 1].function = symbol->pointer;

	forget_located(module);
	for (size_t i = 0; i < count; i++)
		vec_push(&module->located, frame_for_people(&frames[i], i + 1 < count));
	return (struct trace_location){module->path, address, module->located.items,
				       (uint32_t)count};
}
