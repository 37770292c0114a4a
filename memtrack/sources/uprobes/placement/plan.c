#include "sources/uprobes/placement/plan.h"

#include <string.h>

#include "util/log.h"
#include "util/map.h"

struct planner {
	struct probe_plan *plan;
	struct module *module;
	enum probe_style style;
	struct allocator_functions found;
};

static struct code_image image_at(const struct planner *planner, uint64_t address)
{
	struct code_image image = code_image_of(planner->module, address);

	image.abort = planner->found.abort;
	image.has_restartable_sequences = planner->found.has_restartable_sequences;
	return image;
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

	if (planner->style == STYLE_FIRST_INSTRUCTIONS || planner->found.has_restartable_sequences)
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

	if (planner->style < STYLE_FEW_HITS || function != planner->found.malloc ||
	    !planner->found.is_glibc || !place_shortcut(&image, function, &placement))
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

static void add_entry_point(struct planner *planner, uint64_t function, size_t index)
{
	const struct entry_point *entry_point = entry_point_at(index);
	const char *soname = elf_file_soname(module_file(planner->module));
	bool is_allocator_library = *soname && planner->found.has_signature;
	// Where plain operator delete is free itself, the other forms are the allocator's too.
	bool deletes_are_frees =
		planner->found.free && planner->found.delete == planner->found.free;
	enum probe_result result = RESULT_RETURN_PROBE;
	unsigned int traits = entry_point->traits, needed = 0;
	bool forwards = false;

	if (entry_point->shape.kind == SHAPE_FREE) {
		// A program's own may free another address inside, which must not count again.
		if (!(traits & (TRAIT_DELETE | TRAIT_CUSTOM)) || is_allocator_library ||
		    (deletes_are_frees && !(traits & TRAIT_CUSTOM)))
			result = RESULT_IGNORED;
	} else if (!shape_allocates(&entry_point->shape)) {
		if (!is_followed_heap_call(entry_point->shape.kind, traits))
			result = RESULT_IGNORED;
	} else if (traits & TRAIT_THROWS) {
		result = RESULT_EXITS;
		forwards =
			planner->found.is_cpp_runtime || !add_exit_probes(planner, function, false);
	} else if ((traits & TRAIT_CUSTOM) && add_exit_probes(planner, function, true)) {
		result = RESULT_EXITS; // it may throw, for all we know
	}
	if (result == RESULT_RETURN_PROBE)
		result = result_for_return(planner, function);
	for (int role = 0; role < ROLE_TOTAL; role++)
		if (entry_point->shape.arguments[role] != NO_ARGUMENT)
			needed |= 1U << entry_point->shape.arguments[role];

	bool is_plain_free = result == RESULT_IGNORED && entry_point->shape.kind == SHAPE_FREE;
	struct probe *probe = add_entry_probe(planner, function, needed, result != RESULT_IGNORED,
					      is_plain_free ? entry_point->shape.arguments[ROLE_PTR]
							    : NO_ARGUMENT);

	probe->purpose = PROBE_ENTRY_POINT;
	probe->entry_point = (uint16_t)index;
	probe->result = result;
	probe->forwards = forwards;
	log_debug("%s: %s+%lu, %s%s", module_path(planner->module), entry_point->symbol,
		  probe->address - function, probe->entry.emulated ? "emulated" : "stepped",
		  forwards ? ", forwards" : "");
}

static void add_function(struct planner *planner, const struct allocator_function *function)
{
	enum probe_result result;
	struct probe *probe;

	switch (function->role) {
	case ROLE_OF_ENTRY_POINT:
		if (!add_shortcut_probes(planner, function->address, function->entry_point))
			add_entry_point(planner, function->address, function->entry_point);
		break;
	case ROLE_OF_HOUSEKEEPING:
		result = result_for_return(planner, function->address);
		probe = add_entry_probe(planner, function->address, 0, true, NO_ARGUMENT);
		probe->purpose = PROBE_HOUSEKEEPING;
		probe->result = result;
		break;
	default:
		planner->plan->has_loader |= function->role == ROLE_OF_LOADER;
		add_entry_probe(planner, function->address,
				function->role >= ROLE_OF_PTRACE ? 3 : 0, false, NO_ARGUMENT)
			->purpose = (enum probe_purpose)function->role;
	}
}

void probe_plan_make(struct probe_plan *plan, struct module *module, enum probe_style style)
{
	struct planner planner = {plan, module, style};

	allocator_functions_find(&planner.found, module);
	*plan = (struct probe_plan){.has_allocator = planner.found.has_allocator,
				    .has_leak_sanitizer = planner.found.has_leak_sanitizer,
				    .has_go_allocator = planner.found.has_go_allocator};
	vec_for_each (function, &planner.found.list)
		add_function(&planner, function);
	vec_free(&planner.found.list);
}

void probe_plan_free(struct probe_plan *plan)
{
	vec_free(&plan->probes);
}
