#include "binary/symbols/variables.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <string.h>

#include "binary/symbols/names.h"
#include "binary/symbols/ranges.h"
#include "util/map.h"

enum {
	MAX_NESTING = 64,
	MAX_VISITED_TYPES = 4096, // for one name
	MAX_FIELD_PATH = 512,
};

struct variables {
	range_list symbols[2]; // ordinary and thread-local; their pointers are names
	Dwarf *dwarf;
	struct map entries;      // place_key() -> the address of the variable's DIE
	struct map is_rusts_own; // the address of a type's DIE -> 1 + the answer
};

static uint64_t place_key(struct data_place place)
{
	return (place.address << 1 | place.is_thread_local) + 1;
}

static void add_symbols(struct variables *variables, const struct elf_file *file)
{
	GElf_Shdr header;
	GElf_Sym raw;

	for (Elf_Scn *section = NULL; file && (section = elf_nextscn(file->elf, section));) {
		Elf_Data *data = gelf_getshdr(section, &header) && (header.sh_type == SHT_SYMTAB ||
								    header.sh_type == SHT_DYNSYM)
					 ? elf_getdata(section, NULL)
					 : NULL;

		for (int i = 0; data && gelf_getsym(data, i, &raw); i++) {
			int type = GELF_ST_TYPE(raw.st_info);
			const char *name =
				(type == STT_OBJECT || type == STT_TLS) && raw.st_size &&
						raw.st_shndx != SHN_UNDEF
					? elf_strptr(file->elf, header.sh_link, raw.st_name)
					: NULL;

			if (name && *name)
				vec_push(&variables->symbols[type == STT_TLS],
					 {raw.st_value,
					  raw.st_value + raw.st_size,
					  {.pointer = name},
					  (uint32_t)strspn(name, "_")});
		}
	}
}

static bool place_of(Dwarf_Die *variable, struct data_place *place)
{
	Dwarf_Attribute location, indexed;
	Dwarf_Op *steps;
	size_t count;

	if (!dwarf_attr(variable, DW_AT_location, &location) ||
	    (location.form != DW_FORM_exprloc && location.form != DW_FORM_block1) ||
	    dwarf_getlocation(&location, &steps, &count) || !count || count > 2)
		return false;
	*place = (struct data_place){steps->number, count == 2};
	if (count == 2)
		return steps[1].atom == DW_OP_form_tls_address ||
		       steps[1].atom == DW_OP_GNU_push_tls_address;
	return steps->atom == DW_OP_addr ||
	       (steps->atom == DW_OP_addrx && !dwarf_getlocation_attr(&location, steps, &indexed) &&
		!dwarf_formaddr(&indexed, &place->address));
}

static void index_variables(struct variables *variables, Dwarf_Die *scope, int depth)
{
	struct data_place place;
	Dwarf_Die die;

	if (depth == MAX_NESTING || dwarf_child(scope, &die))
		return;
	do {
		int tag = dwarf_tag(&die);

		if (tag == DW_TAG_variable && place_of(&die, &place))
			map_slot(&variables->entries, place_key(place))->pointer = die.addr;
		else if (tag == DW_TAG_namespace || tag == DW_TAG_subprogram ||
			 tag == DW_TAG_lexical_block)
			index_variables(variables, &die, depth + 1);
	} while (!dwarf_siblingof(&die, &die));
}

struct variables *variables_open(struct module *module, bool with_fields)
{
	struct variables *variables = xcalloc(1, sizeof(*variables));
	Dwarf_Die unit;

	add_symbols(variables, module_file(module));
	add_symbols(variables, module_debug_file(module));
	ranges_sort(&variables->symbols[0]);
	ranges_sort(&variables->symbols[1]);
	variables->dwarf = with_fields ? module_dwarf(module) : NULL;
	for (Dwarf_CU *cu = NULL; variables->dwarf && !dwarf_get_units(variables->dwarf, cu, &cu,
								       NULL, NULL, &unit, NULL);)
		if (unit.addr)
			index_variables(variables, &unit, 0);
	return variables;
}

void variables_close(struct variables *variables)
{
	vec_free(&variables->symbols[0]);
	vec_free(&variables->symbols[1]);
	map_free(&variables->entries);
	map_free(&variables->is_rusts_own);
	free(variables);
}

bool variables_find(const struct variables *variables, struct data_place place,
		    struct elf_symbol *symbol)
{
	const struct range *range =
		ranges_find(&variables->symbols[place.is_thread_local], place.address);

	if (range)
		*symbol = (struct elf_symbol){range->pointer, range->start,
					      range->end - range->start};
	return range;
}

static bool type_of(Dwarf_Die *die, Dwarf_Die *type)
{
	Dwarf_Attribute attribute;

	return dwarf_formref_die(dwarf_attr_integrate(die, DW_AT_type, &attribute), type) &&
	       !dwarf_peel_type(type, type);
}

static bool is_in_rusts_library(struct variables *variables, Dwarf_Die *type)
{
	static const char *const crates[] = {"std", "core", "alloc", "hashbrown", "once_cell"};
	Dwarf_Die unit;

	if (!dwarf_diecu(type, &unit, NULL, NULL) || dwarf_srclang(&unit) != DW_LANG_Rust)
		return false;

	struct map_slot *slot = map_slot(&variables->is_rusts_own, (uintptr_t)type->addr);
	AUTO_FREE Dwarf_Die *scopes = NULL;
	int count = slot->value ? 0 : dwarf_getscopes_die(type, &scopes);

	slot->value = slot->value ?: 1;
	for (size_t i = 0; count > 2 && i < ARRAY_SIZE(crates); i++)
		slot->value += !strcmp(dwarf_diename(&scopes[count - 2]) ?: "", crates[i]);
	return slot->value > 1;
}

// A library's container, such as Boost's, is one holder, whatever fields it has.
static bool is_programs_own(struct variables *variables, Dwarf_Die *type)
{
	static const char *const folders[] = {"/usr/include/", "/usr/local/include/", "/boost/",
					      "/absl/", "/folly/"};
	const char *file = dwarf_decl_file(type) ?: "";

	for (size_t i = 0; i < ARRAY_SIZE(folders); i++)
		if (strstr(file, folders[i]))
			return false;
	return !is_in_rusts_library(variables, type);
}

struct field_search {
	struct variables *variables;
	char path[MAX_FIELD_PATH];
	size_t length, visited;
};

// The names in C++'s library are reserved ones. Its types are passed through, since they may hold
// the program's, as std::optional and Rust's Mutex do.
static void add_fields(struct field_search *search, Dwarf_Die *type, uint64_t offset, int depth)
{
	const size_t length = search->length;
	const int kind = dwarf_tag(type);
	Dwarf_Attribute attribute;
	Dwarf_Die member, inner;

	if (depth == MAX_NESTING || search->visited++ > MAX_VISITED_TYPES ||
	    kind == DW_TAG_array_type || dwarf_child(type, &member))
		return;
	do {
		int tag = dwarf_tag(&member);
		Dwarf_Word start = 0, size = 0;

		if (tag == DW_TAG_variant_part || tag == DW_TAG_variant)
			add_fields(search, &member, offset, depth + 1);
		if ((tag != DW_TAG_member && tag != DW_TAG_inheritance) ||
		    (dwarf_formudata(dwarf_attr(&member, DW_AT_data_member_location, &attribute),
				     &start) &&
		     kind != DW_TAG_union_type) ||
		    offset < start || !type_of(&member, &inner) ||
		    dwarf_aggregate_size(&inner, &size) || offset - start >= size)
			continue;

		const char *name = dwarf_diename(&member);

		if (name && (kind == DW_TAG_structure_type || kind == DW_TAG_class_type) &&
		    strncmp(name, "_M_", 3) != 0 && strncmp(name, "__", 2) != 0 &&
		    length + strlen(name) + 1 < MAX_FIELD_PATH &&
		    is_programs_own(search->variables, type))
			search->length += (size_t)sprintf(search->path + length, ".%s", name);
		// Which member of a union is in use is not known.
		if (kind != DW_TAG_union_type || !name || !strncmp(name, "_M_", 3) ||
		    !is_programs_own(search->variables, type))
			add_fields(search, &inner, offset - start, depth + 1);
	} while (search->length == length && !dwarf_siblingof(&member, &member));
}

// Leaves out what compilers add: an ABI tag, the number of a function's static variable in C, and
// the inner workings of Rust's thread_local.
static char *plain_name(const char *symbol)
{
	static const char *const additions[] = {"[abi:", "::__getit", "::{{", "::{K#"};
	char *name = name_for_people(symbol), *dot = strrchr(name, '.');

	for (size_t i = 0; i < ARRAY_SIZE(additions); i++) {
		char *found = strstr(name, additions[i]);

		if (found && (*found != '[' || !strstr(found, "::")))
			*found = '\0';
	}
	if (dot && dot != name && dot[1] && !dot[1 + strspn(dot + 1, "0123456789")])
		*dot = '\0';
	return name;
}

char *variables_name(struct variables *variables, const struct elf_symbol *symbol,
		     struct data_place place)
{
	AUTO_FREE char *name = plain_name(symbol->name);
	struct field_search search = {variables};
	void *entry =
		map_pointer(&variables->entries,
			    place_key((struct data_place){symbol->address, place.is_thread_local}));
	Dwarf_Die variable, type;

	if (entry && dwarf_die_addr_die(variables->dwarf, entry, &variable) &&
	    type_of(&variable, &type))
		add_fields(&search, &type, place.address - symbol->address, 0);
	return xasprintf("%s%s", name, search.path);
}
