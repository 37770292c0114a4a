#include "harness/functions.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
#define ONLY(type) (1U << EVENT_##type)
#define ANY_OF_THE_HEAP (ONLY(ALLOC) | ONLY(REALLOC) | ONLY(FREE))

static const struct standard_function {
	const char *name;
	unsigned types;
	bool has_alias; // some library makes it the same function as another
} standard_functions[] = {
	{"malloc", ONLY(ALLOC)},
	{"calloc", ONLY(ALLOC)},
	{"posix_memalign", ONLY(ALLOC)},
	{"valloc", ONLY(ALLOC)},
	{"pvalloc", ONLY(ALLOC), true},
	{"aligned_alloc", ONLY(ALLOC), true},
	{"memalign", ONLY(ALLOC), true},
	{"realloc", ANY_OF_THE_HEAP},
	{"reallocarray", ANY_OF_THE_HEAP, true},
	{"free", ONLY(FREE)},
};

// Parts of the names of all other functions. The first that a name has decides.
static const struct {
	const char *part;
	unsigned types;
} name_parts[] = {
	{"mmap", ONLY(MMAP) | ONLY(MUNMAP)},
	{"munmap", ONLY(MUNMAP)},
	{"mremap", ONLY(MMAP) | ONLY(MUNMAP)},
	{"brk", ONLY(MMAP) | ONLY(MUNMAP)},
	{"free", ONLY(FREE)},
	{"delete", ONLY(FREE)},
	{"alloc", ANY_OF_THE_HEAP},
	{"new", ANY_OF_THE_HEAP},
	{"align", ANY_OF_THE_HEAP},
	{"expand", ONLY(REALLOC)},
	{"dup", ONLY(ALLOC)},
	{"realpath", ONLY(ALLOC)},
};

static const struct standard_function *find_standard(const char *name, size_t length)
{
	for (size_t i = 0; i < ARRAY_SIZE(standard_functions); i++)
		if (!strncmp(standard_functions[i].name, name, length) &&
		    !standard_functions[i].name[length])
			return &standard_functions[i];
	return NULL;
}

bool function_is_standard(const char *fn)
{
	return find_standard(fn, strlen(fn));
}

// The kinds of event that a function of this name can cause; none if the name says nothing.
static unsigned types_of(const char *name)
{
	const struct standard_function *standard = find_standard(name, strlen(name));

	for (size_t i = 0; !standard && i < ARRAY_SIZE(name_parts); i++)
		if (strcasestr(name, name_parts[i].part))
			return name_parts[i].types;
	return standard ? standard->types : 0;
}

bool function_fits(const struct event *event, const struct source *source)
{
	return types_of(event->fn) >> event->type & 1 ||
	       (!function_is_standard(event->fn) && source_contains(source, event->fn));
}

const char *code_calls(const char *code, enum event_type type)
{
	const struct standard_function *found = NULL;

	for (const char *at = code; *at;) {
		size_t length = strspn(at, NAME_CHARACTERS);
		bool is_member = at > code && strchr(".>:", at[-1]);

		if (length && at[length] == '(' && types_of(text("%.*s", (int)length, at))) {
			if (found || is_member || !(found = find_standard(at, length)))
				return NULL;
		}
		at += length ?: 1;
	}
	return found && !found->has_alias && found->types >> type & 1 ? found->name : NULL;
}

// What follows the parenthesis that closes the one at `open`.
static const char *after_arguments(const char *open)
{
	int depth = 0;

	do
		depth += (*open == '(') - (*open == ')');
	while (*++open && depth);
	return open;
}

bool code_keeps_block(const char *code, enum event_type type)
{
	const char *keep = strstr(code, "keep(");

	if (strstr(code, "keep_block("))
		return true;
	if (!keep || (keep > code && strchr(NAME_CHARACTERS, keep[-1])))
		return false;

	const char *name = keep + strlen("keep(");
	size_t length = strspn(name, NAME_CHARACTERS " []");

	// A new-expression may give a pointer past the start of its block. A later keep() would
	// overwrite what this one noted.
	return name[length] == '(' && !text_after(name, "new ") &&
	       types_of(text("%.*s", (int)length, name)) >> type & 1 &&
	       !strstr(text("%.*s", (int)length, name), "posix_memalign") &&
	       *after_arguments(name + length) == ')' &&
	       !strstr(after_arguments(name + length), "keep(");
}
