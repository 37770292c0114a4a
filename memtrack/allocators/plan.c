#include "allocators/plan.h"

#include <string.h>

#include "util/log.h"
#include "util/map.h"

struct planner {
	struct probe_plan *plan;
	struct module *module;
	enum probe_style style;
	struct map entry_points; // address -> the first entry point with it, counting from 1
	struct map hooks;        // address -> purpose
	bool has_signature, has_restartable_sequences, is_go;
	uint64_t malloc, free, delete, malloc_info, abort; // the addresses of these functions
};

static void note_symbol(void *context, const struct elf_symbol *symbol)
{
	static const struct {
		const char *symbol;
		enum probe_purpose purpose;
	} hooks[] = {
		{"_dl_debug_state", PROBE_LOADER},
		{"__cxa_allocate_exception", PROBE_EXCEPTION},
		{"ptrace", PROBE_PTRACE},
		{"execve", PROBE_EXEC},
	};
	struct planner *planner = context;
	int index = entry_point_find(symbol->name);

	if (!strcmp(symbol->name, "malloc"))
		planner->malloc = symbol->address;
	else if (!strcmp(symbol->name, "free"))
		planner->free = symbol->address;
	else if (!strcmp(symbol->name, "_ZdlPv"))
		planner->delete = symbol->address;
	else if (!strcmp(symbol->name, "malloc_info"))
		planner->malloc_info = symbol->address;
	else if (!strcmp(symbol->name, "abort"))
		planner->abort = symbol->address;
	// Go's functions, whose names all have a dot, take arguments in other registers, and their
	// stacks move.
	if (index >= 0 && planner->is_go && strchr(symbol->name, '.')) {
		planner->plan->has_go_allocator = true;
		return;
	}
	if (index >= 0) {
		struct map_slot *slot = map_slot(&planner->entry_points, symbol->address);

		if (!slot->value || slot->value > (uint64_t)index + 1)
			slot->value = (uint64_t)index + 1;
		planner->has_signature |= entry_point_at((size_t)index)->traits & TRAIT_SIGNATURE;
		return;
	}
	for (size_t i = 0; i < ARRAY_SIZE(hooks); i++)
		if (!strcmp(symbol->name, hooks[i].symbol))
			map_slot(&planner->hooks, symbol->address)->value = hooks[i].purpose;
	planner->has_signature |= !strcmp(symbol->name, "TCMallocInternalMalloc");
	planner->plan->has_leak_sanitizer |= !strcmp(symbol->name, "__lsan_do_leak_check");
}

// Its malloc.c runs from malloc to malloc_info.
static bool is_glibc(const struct planner *planner)
{
	enum {
		MAX_SPAN = 64 << 10
	};

	return planner->malloc && planner->free && !planner->has_signature &&
	       !planner->has_restartable_sequences &&
	       planner->malloc_info - planner->malloc <= MAX_SPAN;
}

static bool function_bounds(void *module, uint64_t address, uint64_t *start, uint64_t *end)
{
	return module_function_bounds(module, address, start, end);
}

static uint64_t slot_target(void *module, uint64_t slot)
{
	return elf_file_slot_target(module_file(module), slot);
}

static struct code_image image_at(const struct planner *planner, uint64_t address)
{
	return (struct code_image){elf_file_code_at(module_file(planner->module), address),
				   planner->module,
				   function_bounds,
				   slot_target,
				   planner->abort,
				   planner->has_restartable_sequences};
}

static struct probe *probe_at(struct planner *planner, uint64_t address)
{
	struct probe_plan *plan = planner->plan;

	vec_for_each (probe, &plan->probes)
		if (probe->address == address)
			return probe;
	vec_push(&plan->probes,
		 {.address = address,
		  .offset = elf_file_offset_of(module_file(planner->module), address)});
	return &plan->probes.items[plan->probes.count - 1];
}

// `freed` is the position of the only needed argument of a free, or NO_ARGUMENT.
static struct probe *add_entry_probe(struct planner *planner, uint64_t function,
				     unsigned int needed, bool needs_frame, uint8_t freed)
{
	struct code_image image = image_at(planner, function);

	if (planner->style == STYLE_FIRST_INSTRUCTIONS || planner->has_restartable_sequences)
		image.code.size = 0; // with nothing to decode, placement falls back

	struct entry_placement entry = freed == NO_ARGUMENT
					       ? place_entry(&image, function, needed, needs_frame)
					       : place_free(&image, function, freed);
	struct probe *probe = probe_at(planner, entry.address);

	probe->entry = entry;
	return probe;
}

static void add_exits(struct planner *planner, const exit_list *exits)
{
	vec_for_each (exit, exits) {
		struct probe *probe = probe_at(planner, exit->address);

		probe->is_exit = true;
		probe->exit = *exit;
	}
}

// Returns whether the exits are all known. Adds none if they are not and `must_be_complete`.
static bool add_exit_probes(struct planner *planner, uint64_t function, bool must_be_complete)
{
	struct code_image image = image_at(planner, function);
	exit_list exits = {0};
	bool complete = place_exits(&image, function, &exits);

	if (complete || !must_be_complete)
		add_exits(planner, &exits);
	vec_free(&exits);
	return complete;
}

// Only glibc's: it never catches an exception, and has no restartable sequence that a trap would
// abort.
static bool add_shortcut_probes(struct planner *planner, uint64_t function, size_t index)
{
	struct code_image image = image_at(planner, function);
	struct shortcut_placement placement;

	if (planner->style < STYLE_FEW_HITS || function != planner->malloc || !is_glibc(planner) ||
	    !place_shortcut(&image, function, &placement))
		return false;
	vec_for_each (entry, &placement.entries)
		if (entry->hands_over && planner->style == STYLE_EXITS) {
			shortcut_placement_free(&placement);
			return false;
		}
	vec_for_each (entry, &placement.entries) {
		struct probe *probe = probe_at(planner, entry->address);

		probe->purpose = PROBE_ENTRY_POINT;
		probe->entry_point = (uint16_t)index;
		probe->result = entry->hands_over ? RESULT_RETURN_PROBE : RESULT_OWN_EXITS;
		probe->entry =
			(struct entry_placement){entry->address, true, {entry->size_register}};
		probe->entry_distance =
			entry->hands_over ? 0 : (uint16_t)(entry->address - function);
		probe->entry_pushed_bytes = entry->frame_offset - 8;
	}
	add_exits(planner, &placement.exits);
	planner->plan->has_allocator = true;
	log_debug("%s: malloc by its shortcut, %zu entries and %zu exits",
		  module_path(planner->module), placement.entries.count, placement.exits.count);
	shortcut_placement_free(&placement);
	return true;
}

static enum probe_result result_for_return(struct planner *planner, uint64_t function)
{
	return planner->style == STYLE_EXITS && add_exit_probes(planner, function, true)
		       ? RESULT_EXITS
		       : RESULT_RETURN_PROBE;
}

static bool has_prefix(const char *text, const char *prefix)
{
	return !strncmp(text, prefix, strlen(prefix));
}

static void add_entry_point(struct planner *planner, uint64_t function, size_t index)
{
	const struct entry_point *entry_point = entry_point_at(index);
	const char *soname = elf_file_soname(module_file(planner->module));
	// These runtimes' operators only call the C API, so probes there serve them too.
	bool is_cpp_runtime = has_prefix(soname, "libstdc++.") || has_prefix(soname, "libc++.") ||
			      has_prefix(soname, "libc++abi.");
	bool is_allocator_library = *soname && planner->has_signature;
	// Where plain operator delete is free itself, the other forms are the allocator's too.
	bool deletes_are_frees = planner->free && planner->delete == planner->free;
	enum probe_result result = RESULT_RETURN_PROBE;
	unsigned int traits = entry_point->traits, needed = 0;
	bool forwards = false;

	if (entry_point->shape.kind == SHAPE_FREE) {
		if ((traits & TRAIT_DELETE) && is_cpp_runtime)
			return;
		// A program's own may free another address inside, which must not count again.
		if (!(traits & (TRAIT_DELETE | TRAIT_CUSTOM)) || is_allocator_library ||
		    (deletes_are_frees && !(traits & TRAIT_CUSTOM)))
			result = RESULT_IGNORED;
	} else if (traits & TRAIT_THROWS) {
		result = RESULT_EXITS;
		forwards = is_cpp_runtime || !add_exit_probes(planner, function, false);
	} else if ((traits & TRAIT_CUSTOM) && add_exit_probes(planner, function, true)) {
		result = RESULT_EXITS; // it may throw, for all we know
	}
	if (result == RESULT_RETURN_PROBE)
		result = result_for_return(planner, function);
	for (int role = 0; role < ROLE_TOTAL; role++)
		if (entry_point->shape.arguments[role] != NO_ARGUMENT)
			needed |= 1U << entry_point->shape.arguments[role];

	bool is_plain_free = result == RESULT_IGNORED && __builtin_popcount(needed) == 1;
	struct probe *probe = add_entry_probe(planner, function, needed, result != RESULT_IGNORED,
					      is_plain_free ? entry_point->shape.arguments[ROLE_PTR]
							    : NO_ARGUMENT);

	probe->purpose = PROBE_ENTRY_POINT;
	probe->entry_point = (uint16_t)index;
	probe->result = result;
	probe->forwards = forwards;
	planner->plan->has_allocator |= entry_point->shape.kind != SHAPE_FREE && !is_cpp_runtime;
	log_debug("%s: %s+%lu, %s%s", module_path(planner->module), entry_point->symbol,
		  probe->address - function, probe->entry.emulated ? "emulated" : "stepped",
		  forwards ? ", forwards" : "");
}

// As a thread ends, glibc passes its cached blocks to free() a second time, from a function that
// has no exported name. It is known by its place: inside malloc.c.
static void add_glibc_housekeeping(struct planner *planner)
{
	struct code code = elf_file_code_at(module_file(planner->module), planner->malloc);
	struct instruction call;
	uint64_t start, end;

	if (!is_glibc(planner))
		return;
	for (uint64_t at = planner->malloc;
	     at < planner->malloc_info && code_decode(&code, at, &call); at = call.next) {
		if (call.flow != FLOW_CALL || call.target != planner->free ||
		    !module_function_bounds(planner->module, at, &start, &end) ||
		    map_find(&planner->entry_points, start))
			continue;

		enum probe_result result = result_for_return(planner, start);
		struct probe *probe = add_entry_probe(planner, start, 0, true, NO_ARGUMENT);

		probe->purpose = PROBE_HOUSEKEEPING;
		probe->result = result;
		call.next = end;
	}
}

void probe_plan_make(struct probe_plan *plan, struct module *module, enum probe_style style)
{
	struct planner planner = {plan, module, .style = style};
	const struct elf_file *file = module_file(module);
	const char *soname = elf_file_soname(file);
	GElf_Shdr header;

	*plan = (struct probe_plan){0};
	planner.has_restartable_sequences = elf_file_section(file, "__rseq_cs", &header);
	planner.is_go = elf_file_section(file, ".go.buildinfo", &header);
	elf_file_each_function(file, note_symbol, &planner);
	// A stripped program may have an allocator linked in; a library exports its own.
	if (!*soname && module_debug_file(module))
		elf_file_each_function(module_debug_file(module), note_symbol, &planner);
	// Before glibc 2.32 the loader exports a private allocator for its own start-up.
	if (has_prefix(soname, "ld-linux"))
		map_free(&planner.entry_points);

	map_for_each (slot, &planner.entry_points)
		if (elf_file_offset_of(file, slot->key) &&
		    !add_shortcut_probes(&planner, slot->key, slot->value - 1))
			add_entry_point(&planner, slot->key, slot->value - 1);
	add_glibc_housekeeping(&planner);
	map_for_each (slot, &planner.hooks)
		if (elf_file_offset_of(file, slot->key))
			add_entry_probe(&planner, slot->key, slot->value >= PROBE_PTRACE ? 3 : 0,
					false, NO_ARGUMENT)
				->purpose = (enum probe_purpose)slot->value;
	map_free(&planner.entry_points);
	map_free(&planner.hooks);
}

void probe_plan_free(struct probe_plan *plan)
{
	vec_free(&plan->probes);
}
