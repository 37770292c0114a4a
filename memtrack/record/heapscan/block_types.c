// Names a C++ object by its vtable.
#include <string.h>

#include "binary/symbols/names.h"
#include "record/heapscan/capture.h"

#define VTABLE "vtable for "

enum {
	WORD = sizeof(uint64_t),
	LONGEST_NAME = 1024,
};

// A vtable follows a pointer to its class's description, whose second word points to a mangled
// name.
static bool read_class_name(const struct capture *capture, uint64_t vtable, char name[LONGEST_NAME],
			    uint64_t *description_vtable)
{
	uint64_t description, words[2];

	if (!capture_read(capture, vtable - WORD, &description, WORD) ||
	    !module_data_at(&capture->modules, description) ||
	    !capture_read(capture, description, words, sizeof(words)))
		return false;
	*description_vtable = words[0];
	return module_data_at(&capture->modules, words[1]) &&
	       capture_read_name(capture, words[1], name, LONGEST_NAME);
}

// A stripped program still has the descriptions that typeid needs. Each is itself an object of a
// class of the C++ runtime, which tells it from any other data.
static char *symbol_by_description(const struct capture *capture, uint64_t vtable)
{
	static const char runtime[] = "N10__cxxabiv1";
	char name[LONGEST_NAME], kind[LONGEST_NAME];

	if (!read_class_name(capture, vtable, name, &vtable) ||
	    !read_class_name(capture, vtable, kind, &vtable) ||
	    strncmp(kind, runtime, strlen(runtime)) != 0)
		return NULL;
	return xasprintf("_ZTV%s", name + (*name == '*'));
}

// make_shared puts the object inside its counts, whose class has it as the first template argument.
static char *made_shared(char *name)
{
	static const char *const makers[] = {"std::_Sp_counted_ptr_inplace<",
					     "std::__1::__shared_ptr_emplace<"};

	for (size_t i = 0; i < ARRAY_SIZE(makers); i++) {
		if (strncmp(name, makers[i], strlen(makers[i])) != 0)
			continue;

		char *end = name += strlen(makers[i]);

		for (int depth = 0; *end && (depth || *end != ','); end++)
			depth += (*end == '<' || *end == '(') - (*end == '>' || *end == ')');
		*end = '\0';
		break;
	}
	return name;
}

static uint32_t name_class(struct capture *capture, const struct module_data *module,
			   uint64_t vtable)
{
	struct elf_symbol symbol;
	AUTO_FREE char *mangled =
		variables_find(module->file->variables, (struct data_place){vtable - module->bias},
			       &symbol)
			? xstrdup(symbol.name)
			: symbol_by_description(capture, vtable);
	AUTO_FREE char *name =
		mangled && !strncmp(mangled, "_ZTV", 4) ? name_for_people(mangled) : NULL;

	return name && !strncmp(name, VTABLE, strlen(VTABLE))
		       ? capture_name(capture, made_shared(name + strlen(VTABLE)))
		       : 0;
}

uint32_t class_of_vtable(struct capture *capture, uint64_t word)
{
	const module_data_list *modules = &capture->modules;

	if (word % WORD || !modules->count || word < modules->items->start ||
	    (word >= capture->untyped_start && word < capture->untyped_end))
		return 0;

	const struct map_slot *known = map_find(&capture->types, word);

	if (known)
		return (uint32_t)known->value;

	size_t started = vec_count_up_to(modules, start, word);
	const struct module_data *module = &modules->items[started - 1];

	if (word >= module->end) {
		capture->untyped_start = module->end;
		capture->untyped_end = started < modules->count ? module[1].start : UINT64_MAX;
		return 0;
	}

	uint32_t name = module == capture->python ? 0 : name_class(capture, module, word);

	return (uint32_t)(map_slot(&capture->types, word)->value = name);
}
