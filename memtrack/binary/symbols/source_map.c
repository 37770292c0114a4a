// libdw's own dwarf_getscopes walks a whole unit for each address, and dwarf_addrdie needs
// .debug_aranges, which clang leaves out. So units and their functions are indexed here.
//
// libdw would also open any path that the DWARF names, with memtrack's rights. So where it names
// one, libdw gets a copy in which it does not, or in which it names a file that is open already.
#include "binary/symbols/source_map.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <string.h>

#include "binary/symbols/debug_file.h"
#include "binary/symbols/dwarf_package.h"
#include "binary/symbols/inflate.h"
#include "binary/symbols/ranges.h"
#include "util/map.h"

enum {
	MAX_NESTING = 128,
	MAX_ORIGINS = 16,
	PATH_ROOM = 32, // at the end of .debug_str, for the path of a split unit
};

// What names and lines need.
static const char *const sections[] = {
	".debug_info", ".debug_abbrev", ".debug_aranges", ".debug_line",     ".debug_line_str",
	".debug_str",  ".debug_addr",   ".debug_ranges",  ".debug_rnglists", ".debug_str_offsets",
	NULL,
};

struct dwarf_file {
	struct elf_file *copy; // of the sections, if libdw cannot use the file as it is
	Dwarf *dwarf;
};

struct source_map {
	const struct elf_file *file;
	const struct viewpoint *viewpoint;
	struct dwarf_file own, shared;
	struct elf_file *shared_file;
	struct dwarf_package *package;
	range_list units; // values are DIE offsets
	bool units_indexed;
	struct map functions; // a unit's DIE offset -> its range_list of DIE addresses
};

static void close_dwarf(struct dwarf_file *file)
{
	dwarf_end(file->dwarf);
	elf_file_close(file->copy);
}

static struct dwarf_file open_dwarf(const struct elf_file *file, bool needs_copy)
{
	struct dwarf_file opened = {0};
	size_t size;

	if (needs_copy || dwarf_is_compressed(file, sections)) {
		struct dwarf_image *image = dwarf_image_new(file, sections, PATH_ROOM, &size);

		opened.copy = elf_file_adopt_memory(image, size);
	}
	if (opened.copy || !needs_copy)
		opened.dwarf = dwarf_begin_elf((opened.copy ?: file)->elf, DWARF_C_READ, NULL);
	return opened;
}

// libdw accepts the section's name with several prefixes and suffixes.
static bool names_shared_file(const struct elf_file *file)
{
	size_t names = 0;
	GElf_Shdr header;

	elf_getshdrstrndx(file->elf, &names);
	for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));)
		if (gelf_getshdr(section, &header) &&
		    strstr(elf_strptr(file->elf, names, header.sh_name) ?: "", "gnu_debugaltlink"))
			return true;
	return false;
}

static bool has_split_units(const struct elf_file *file, Dwarf *dwarf)
{
	uint8_t type = 0;

	if (elf_file_section(file, ".debug_addr", &(GElf_Shdr){0}))
		for (Dwarf_CU *cu = NULL;
		     type != DW_UT_skeleton &&
		     !dwarf_get_units(dwarf, cu, &cu, NULL, &type, NULL, NULL);)
			;
	return type == DW_UT_skeleton;
}

struct source_map *source_map_open(const struct elf_file *file, struct elf_file *shared,
				   struct elf_file *package, const struct viewpoint *viewpoint)
{
	struct source_map *map = xmalloc(sizeof(*map));

	*map = (struct source_map){file, viewpoint, .shared_file = shared,
				   .package = dwarf_package_open(package)};
	if (shared)
		map->shared = open_dwarf(shared, names_shared_file(shared));
	map->own = open_dwarf(file, !map->shared.dwarf && names_shared_file(file));
	if (map->own.dwarf && !map->own.copy && has_split_units(file, map->own.dwarf)) {
		close_dwarf(&map->own);
		map->own = open_dwarf(file, true);
	}
	if (map->own.dwarf) {
		dwarf_setalt(map->own.dwarf, map->shared.dwarf);
		return map;
	}
	source_map_close(map);
	return NULL;
}

Dwarf *source_map_dwarf(const struct source_map *map)
{
	return map->own.dwarf;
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
	close_dwarf(&map->own);
	close_dwarf(&map->shared);
	elf_file_close(map->shared_file);
	dwarf_package_close(map->package);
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
		if (dwarf_addrdie(map->own.dwarf, address, unit) && dwarf_haspc(unit, address) > 0)
			return true;
		for (Dwarf_CU *cu = NULL;
		     !dwarf_get_units(map->own.dwarf, cu, &cu, NULL, NULL, unit, NULL);)
			add_ranges(&map->units, unit,
				   (struct range){.value = dwarf_dieoffset(unit)});
		ranges_sort(&map->units);
		map->units_indexed = true;
	}

	const struct range *range = ranges_find(&map->units, address);

	return range && dwarf_offdie(map->own.dwarf, range->value, unit);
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

static const char *split_name(Dwarf_Die *unit, Dwarf_Attribute *attribute)
{
	return dwarf_formstring(dwarf_attr(unit, DW_AT_dwo_name, attribute)
					?: dwarf_attr(unit, DW_AT_GNU_dwo_name, attribute));
}

// Makes the unit in our copy name `path` as its .dwo file. The name is an offset into .debug_str,
// kept either in the unit or in .debug_str_offsets.
static void rename_split(struct source_map *map, Dwarf_Die *unit, const char *path)
{
	struct dwarf_image *image = map->own.copy->image;
	const Elf64_Shdr *strings = dwarf_image_section(image, ".debug_str");
	const Elf64_Shdr *table = dwarf_image_section(image, ".debug_str_offsets");
	Dwarf_Attribute attribute;
	const char *name = split_name(unit, &attribute);

	if (!name || !strings)
		return;

	char *start = (char *)image + strings->sh_offset;
	uint32_t former = (uint32_t)(name - start), room = (uint32_t)strings->sh_size - PATH_ROOM;

	snprintf(start + room, PATH_ROOM, "%s", path);
	if (attribute.form == DW_FORM_strp) {
		memcpy(attribute.valp, &room, sizeof(room));
		return;
	}

	Dwarf_Word at = 0;

	dwarf_formudata(dwarf_attr(unit, DW_AT_str_offsets_base, &attribute), &at);
	for (; table && at < table->sh_size && table->sh_size - at >= sizeof(room);
	     at += sizeof(room)) {
		char *entry = (char *)image + table->sh_offset + at;

		if (!memcmp(entry, &former, sizeof(former))) {
			memcpy(entry, &room, sizeof(room));
			return;
		}
	}
}

static bool read_split_at(struct source_map *map, Dwarf_Die *unit, const char *path,
			  Dwarf_Die *split)
{
	rename_split(map, unit, path);
	return !strcmp(split_name(unit, &(Dwarf_Attribute){0}) ?: "", path) &&
	       !dwarf_cu_info(unit->cu, NULL, NULL, NULL, split, NULL, NULL, NULL) && split->addr;
}

// With -gsplit-dwarf, a unit's functions are in a package or in a .dwo file.
static bool read_split(struct source_map *map, Dwarf_Die *unit, Dwarf_Die *split)
{
	Dwarf_Attribute attribute;
	const char *name = split_name(unit, &attribute);
	uint8_t type = 0;
	uint64_t id = 0;

	if (!name || !map->own.copy ||
	    dwarf_cu_info(unit->cu, NULL, &type, NULL, NULL, &id, NULL, NULL) ||
	    type != DW_UT_skeleton)
		return false;

	const char *packaged = map->package ? dwarf_package_present(map->package, id) : NULL;

	if (packaged)
		return read_split_at(map, unit, packaged, split);

	struct elf_file *file = debug_file_find_unit(
		map->file, map->viewpoint,
		dwarf_formstring(dwarf_attr(unit, DW_AT_comp_dir, &attribute)), name);
	AUTO_FREE char *path =
		file && !names_shared_file(file) ? xasprintf("/proc/self/fd/%d", file->fd) : NULL;
	bool is_read = path && read_split_at(map, unit, path, split);

	elf_file_close(file);
	return is_read;
}

static bool find_function(struct source_map *map, Dwarf_Die *unit, uint64_t address,
			  Dwarf_Die *function)
{
	struct map_slot *slot = map_slot(&map->functions, dwarf_dieoffset(unit) + 1);

	if (!slot->pointer) {
		Dwarf_Die split = {0};

		slot->pointer = xcalloc(1, sizeof(range_list));
		index_functions(slot->pointer, read_split(map, unit, &split) ? &split : unit, 0);
		ranges_sort(slot->pointer);
	}

	const struct range *range = ranges_find(slot->pointer, address);

	return range && dwarf_die_addr_die(map->own.dwarf, (void *)range->pointer, function);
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

// As dwarf_attr_integrate, which follows DWARF 5's references to a shared file into the wrong file.
// GNU's form of such a reference is laid out the same, and is followed rightly.
static const char *inherited_text(Dwarf_Die die, unsigned int name)
{
	Dwarf_Attribute attribute;

	for (int hops = 0; hops < MAX_ORIGINS; hops++) {
		if (dwarf_attr(&die, name, &attribute))
			return dwarf_formstring(&attribute);
		if (!dwarf_attr(&die, DW_AT_abstract_origin, &attribute) &&
		    !dwarf_attr(&die, DW_AT_specification, &attribute))
			break;
		if (attribute.form == DW_FORM_ref_sup4)
			attribute.form = DW_FORM_GNU_ref_alt;
		if (!dwarf_formref_die(&attribute, &die))
			break;
	}
	return NULL;
}

static const char *function_name(const Dwarf_Die *die)
{
	const char *linkage = inherited_text(*die, DW_AT_linkage_name)
				      ?: inherited_text(*die, DW_AT_MIPS_linkage_name);

	// In C, a linkage name is only an assembler alias, such as glibc's __GI_ names.
	if (linkage && linkage[0] == '_' && (linkage[1] == 'Z' || linkage[1] == 'R'))
		return linkage;
	return inherited_text(*die, DW_AT_name);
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
