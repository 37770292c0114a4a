// libdw's own dwarf_getscopes walks a whole unit for each address, and dwarf_addrdie needs
// .debug_aranges, which clang leaves out. So units and their functions are indexed here.
#include "symbols/source_map.h"

#include <dwarf.h>
#include <elfutils/libdw.h>

#include "symbols/inflate.h"
#include "symbols/ranges.h"
#include "util/map.h"

enum {
	MAX_NESTING = 128
};

struct source_map {
	void *image; // the DWARF, if it had to be decompressed
	struct elf_file *inflated;
	Dwarf *dwarf;
	range_list units; // values are DIE offsets
	bool units_indexed;
	struct map functions; // a unit's DIE offset -> its range_list of DIE addresses
};

struct source_map *source_map_open(const struct elf_file *file)
{
	struct source_map *map = xcalloc(1, sizeof(*map));
	size_t size;

	map->image = inflate_dwarf(file, &size);
	map->inflated = map->image ? elf_file_from_memory(map->image, size) : NULL;
	map->dwarf = dwarf_begin_elf((map->inflated ?: file)->elf, DWARF_C_READ, NULL);
	if (map->dwarf)
		return map;
	source_map_close(map);
	return NULL;
}

void source_map_close(struct source_map *map)
{
	if (!map)
		return;
	map_for_each (slot, &map->functions) {
		vec_free((range_list *)slot->pointer);
		free(slot->pointer);
	}
	map_free(&map->functions);
	vec_free(&map->units);
	dwarf_end(map->dwarf);
	elf_file_close(map->inflated);
	free(map->image);
	free(map);
}

static void add_ranges(range_list *ranges, Dwarf_Die *die, struct range range)
{
	Dwarf_Addr base;

	// Code that the linker dropped is left at address 0.
	for (ptrdiff_t at = 0; (at = dwarf_ranges(die, at, &base, &range.start, &range.end)) > 0;)
		if (range.start && range.start < range.end)
			vec_push(ranges, range);
}

static bool find_unit(struct source_map *map, uint64_t address, Dwarf_Die *unit)
{
	if (!map->units_indexed) {
		if (dwarf_addrdie(map->dwarf, address, unit) && dwarf_haspc(unit, address) > 0)
			return true;
		for (Dwarf_CU *cu = NULL;
		     !dwarf_get_units(map->dwarf, cu, &cu, NULL, NULL, unit, NULL);)
			add_ranges(&map->units, unit,
				   (struct range){.value = dwarf_dieoffset(unit)});
		ranges_sort(&map->units);
		map->units_indexed = true;
	}

	const struct range *range = ranges_find(&map->units, address);

	return range && dwarf_offdie(map->dwarf, range->value, unit);
}

static bool may_hold_functions(int tag)
{
	return tag == DW_TAG_namespace || tag == DW_TAG_module || tag == DW_TAG_subprogram ||
	       tag == DW_TAG_lexical_block || tag == DW_TAG_class_type ||
	       tag == DW_TAG_structure_type || tag == DW_TAG_union_type ||
	       tag == DW_TAG_enumeration_type;
}

static void index_functions(range_list *functions, Dwarf_Die *parent, int depth)
{
	Dwarf_Die die;

	if (depth == MAX_NESTING || dwarf_child(parent, &die))
		return;
	do {
		int tag = dwarf_tag(&die);

		if (tag == DW_TAG_subprogram)
			add_ranges(functions, &die, (struct range){.pointer = die.addr});
		if (may_hold_functions(tag))
			index_functions(functions, &die, depth + 1);
	} while (!dwarf_siblingof(&die, &die));
}

static bool find_function(struct source_map *map, Dwarf_Die *unit, uint64_t address,
			  Dwarf_Die *function)
{
	struct map_slot *slot = map_slot(&map->functions, dwarf_dieoffset(unit) + 1);

	if (!slot->pointer) {
		Dwarf_Die split = {0};
		uint8_t type = 0;

		// With -gsplit-dwarf, the functions are in a .dwo file.
		dwarf_cu_info(unit->cu, NULL, &type, NULL, &split, NULL, NULL, NULL);
		slot->pointer = xcalloc(1, sizeof(range_list));
		index_functions(slot->pointer, type == DW_UT_skeleton && split.addr ? &split : unit,
				0);
		ranges_sort(slot->pointer);
	}

	const struct range *range = ranges_find(slot->pointer, address);

	return range && dwarf_die_addr_die(map->dwarf, (void *)range->pointer, function);
}

static bool find_inlined_call(Dwarf_Die *scope, uint64_t address, Dwarf_Die *call, int depth)
{
	Dwarf_Die die;

	if (depth == MAX_NESTING || dwarf_child(scope, &die))
		return false;
	do {
		int tag = dwarf_tag(&die);

		if (tag == DW_TAG_inlined_subroutine && dwarf_haspc(&die, address) > 0) {
			*call = die;
			return true;
		}
		if (tag == DW_TAG_lexical_block &&
		    find_inlined_call(&die, address, call, depth + 1))
			return true;
	} while (!dwarf_siblingof(&die, &die));
	return false;
}

static const char *function_name(Dwarf_Die *die)
{
	Dwarf_Attribute attribute;
	const char *linkage = dwarf_formstring(
		dwarf_attr_integrate(die, DW_AT_linkage_name, &attribute)
			?: dwarf_attr_integrate(die, DW_AT_MIPS_linkage_name, &attribute));

	// In C, a linkage name is only an assembler alias, such as glibc's __GI_ names.
	if (linkage && linkage[0] == '_' && (linkage[1] == 'Z' || linkage[1] == 'R'))
		return linkage;
	return dwarf_diename(die);
}

static struct source_frame call_site(Dwarf_Die *call)
{
	struct source_frame frame = {0};
	Dwarf_Attribute attribute;
	Dwarf_Word file, line;
	Dwarf_Files *files;
	Dwarf_Die unit;

	if (!dwarf_formudata(dwarf_attr(call, DW_AT_call_line, &attribute), &line))
		frame.line = (uint32_t)line;
	if (!dwarf_formudata(dwarf_attr(call, DW_AT_call_file, &attribute), &file) &&
	    dwarf_diecu(call, &unit, NULL, NULL) && !dwarf_getsrcfiles(&unit, &files, NULL))
		frame.file = dwarf_filesrc(files, file, NULL, NULL);
	return frame;
}

size_t source_map_lookup(struct source_map *map, uint64_t address, struct source_frame *frames,
			 size_t capacity)
{
	Dwarf_Die unit, scopes[MAX_NESTING];
	size_t count = 1;
	int line = 0;

	if (!find_unit(map, address, &unit))
		return 0;

	Dwarf_Line *row = dwarf_getsrc_die(&unit, address);

	dwarf_lineno(row, &line);
	frames[0] = (struct source_frame){NULL, dwarf_linesrc(row, NULL, NULL), (uint32_t)line};
	if (!find_function(map, &unit, address, &scopes[0]))
		return 1;
	while (count < MIN(capacity, MAX_NESTING) &&
	       find_inlined_call(&scopes[count - 1], address, &scopes[count], 0))
		count++;
	for (size_t i = 0; i < count; i++) {
		if (i)
			frames[i] = call_site(&scopes[count - i]);
		frames[i].function = function_name(&scopes[count - 1 - i]);
	}
	return count;
}
