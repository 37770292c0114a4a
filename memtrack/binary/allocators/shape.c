#include "binary/allocators/shape.h"

#include <ctype.h>
#include <string.h>

#define ROLE(name) (1U << ROLE_##name)

static const char *const kind_names[] = {"alloc", "realloc", "resize", "string", "free",   "clear",
					 "merge", "select",  "create", "part",   "control"};
static const char *const role_names[] = {"size", "count", "ptr", "out", "buffer", "heap", "_"};

static const struct {
	unsigned int required, optional;
	const char *rule;
} kinds[] = {
	[SHAPE_ALLOC] = {ROLE(SIZE), ROLE(COUNT) | ROLE(OUT) | ROLE(HEAP),
			 "alloc takes size, and may take count, out and heap"},
	[SHAPE_REALLOC] = {ROLE(PTR) | ROLE(SIZE), ROLE(COUNT) | ROLE(HEAP),
			   "realloc takes size and either ptr or out, and may take count and heap"},
	[SHAPE_RESIZE] = {ROLE(PTR) | ROLE(SIZE), 0, "resize takes ptr and size"},
	[SHAPE_STRING] = {0, ROLE(BUFFER) | ROLE(HEAP), "string may take only buffer and heap"},
	[SHAPE_FREE] = {ROLE(PTR), 0, "free takes ptr"},
	[SHAPE_CLEAR] = {ROLE(HEAP), 0, "clear takes heap"},
	[SHAPE_MERGE] = {ROLE(HEAP), 0, "merge takes heap"},
	[SHAPE_SELECT] = {ROLE(HEAP), 0, "select takes heap"},
	[SHAPE_CREATE] = {0, 0, "create takes nothing"},
	[SHAPE_PART] = {ROLE(HEAP), 0, "part takes heap"},
	[SHAPE_CONTROL] = {ROLE(HEAP) | ROLE(PTR) | ROLE(OUT), ROLE(COUNT),
			   "control takes heap, ptr and out, and may take count"},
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
		return "it must start with alloc(, realloc(, resize(, string(, free(, clear(, "
		       "merge( or select(";
	shape->kind = (enum shape_kind)kind;
	memset(shape->arguments, NO_ARGUMENT, sizeof(shape->arguments));
	for (uint8_t position = 0; !take_character(&text, ')'); position++) {
		if (position && !take_character(&text, ','))
			return "a comma or closing bracket is missing";

		int role = take_word(&text, role_names, ARRAY_SIZE(role_names));

		if (role < 0)
			return "each argument must be size, count, ptr, out, buffer, heap or _";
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
	// A realloc may find the old block where it stores the new one.
	if (kind == SHAPE_REALLOC && (roles & (ROLE(PTR) | ROLE(OUT))) == ROLE(OUT))
		roles ^= ROLE(PTR) | ROLE(OUT);
	return (roles & ~kinds[kind].optional) == kinds[kind].required ? NULL : kinds[kind].rule;
}
