#include "binary/allocators/shape.h"

#include <ctype.h>
#include <string.h>

#define ROLE(name) (1U << ROLE_##name)

static const char *const kind_names[] = {"alloc", "realloc", "resize", "string", "free"};
static const char *const role_names[] = {"size", "count", "ptr", "out", "buffer", "_"};

static const struct {
	unsigned int required, optional;
	const char *rule;
} kinds[] = {
	[SHAPE_ALLOC] = {ROLE(SIZE), ROLE(COUNT) | ROLE(OUT),
			 "alloc takes size, and may take count and out"},
	[SHAPE_REALLOC] = {ROLE(PTR) | ROLE(SIZE), ROLE(COUNT),
			   "realloc takes ptr and size, and may take count"},
	[SHAPE_RESIZE] = {ROLE(PTR) | ROLE(SIZE), 0, "resize takes ptr and size"},
	[SHAPE_STRING] = {0, ROLE(BUFFER), "string may take only buffer"},
	[SHAPE_FREE] = {ROLE(PTR), 0, "free takes ptr"},
};

static bool take_character(const char **text, char wanted)
{
	while (isspace((unsigned char)**text))
		(*text)++;
	if (**text != wanted)
		return false;
	*text += wanted != '\0';
	return true;
}

static int take_word(const char **text, const char *const *words, size_t count)
{
	*text += strspn(*text, " \t");

	size_t length = strcspn(*text, "(), \t");

	for (size_t i = 0; i < count; i++)
		if (strlen(words[i]) == length && !strncasecmp(*text, words[i], length)) {
			*text += length;
			return (int)i;
		}
	return -1;
}

const char *shape_parse(const char *text, struct shape *shape)
{
	int kind = take_word(&text, kind_names, ARRAY_SIZE(kind_names));
	unsigned int roles = 0;

	if (kind < 0 || !take_character(&text, '('))
		return "it must start with alloc(, realloc(, resize(, string( or free(";
	shape->kind = (enum shape_kind)kind;
	memset(shape->arguments, NO_ARGUMENT, sizeof(shape->arguments));
	for (uint8_t position = 0; !take_character(&text, ')'); position++) {
		if (position && !take_character(&text, ','))
			return "a comma or closing bracket is missing";

		int role = take_word(&text, role_names, ARRAY_SIZE(role_names));

		if (role < 0)
			return "each argument must be size, count, ptr, out, buffer or _";
		if (role == ROLE_TOTAL)
			continue;
		if (position >= SHAPE_MAX_ARGUMENTS)
			return "only the first six arguments can be read";
		if (roles & (1U << role))
			return "an argument is named twice";
		roles |= 1U << role;
		shape->arguments[role] = position;
	}
	if (!take_character(&text, '\0'))
		return "text follows the closing bracket";
	return (roles & ~kinds[kind].optional) == kinds[kind].required ? NULL : kinds[kind].rule;
}
