#include "harness/source.h"

#include <ctype.h>
#include <stdarg.h>

#include "util/log.h"

void source_split(struct source *source, const char *path, const char *contents)
{
	char *rest = text("%s", contents);

	source->path = path;
	for (char *line; (line = strsep(&rest, "\n"));) {
		char *comment = strstr(line, "// ");

		if (comment)
			*comment = '\0';
		vec_push(&source->lines, (struct source_line){line, comment ? comment + 3 : ""});
	}
}

bool source_error(const struct source *source, int line, const char *format, ...)
{
	char message[512];
	va_list args;

	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	log_error("%s:%d: %s", source->path, line, message);
	return false;
}

int source_described_line(const struct source *source, int comment_line)
{
	for (size_t i = comment_line - 1; i < source->lines.count; i++) {
		const char *code = source->lines.items[i].code;

		if (code[strspn(code, " \t")])
			return (int)i + 1;
	}
	return 0;
}

int source_labelled_line(const struct source *source, const char *label)
{
	int found = 0;

	for (size_t i = 0; i < source->lines.count; i++) {
		const char *name = text_after(source->lines.items[i].comment, "LINE: ");

		if (!name || !same(name, label))
			continue;
		if (found)
			return 0;
		found = source_described_line(source, (int)i + 1);
	}
	return found;
}

static bool is_identifier(char c)
{
	return isalnum((unsigned char)c) || c == '_';
}

// Whether the code has "name(", where the name is a function's without its namespaces.
static bool mentions(const char *code, const char *function)
{
	const char *colon = strrchr(function, ':');
	const char *name = colon ? colon + 1 : function;

	for (const char *at = code; *name && (at = strstr(at, name)); at++)
		if ((at == code || !is_identifier(at[-1])) && at[strlen(name)] == '(')
			return true;
	return false;
}

bool source_mentions(const struct source *source, const char *function)
{
	vec_for_each (line, &source->lines)
		if (mentions(line->code, function))
			return true;
	return false;
}

// A definition starts in the first column, and so does the brace that ends it.
int source_call_line(const struct source *source, const char *caller, const char *callee)
{
	bool inside = false;
	int found = 0;

	for (size_t i = 0; i < source->lines.count; i++) {
		const char *code = source->lines.items[i].code;

		if (is_identifier(*code)) {
			inside |= mentions(code, caller) && !strchr(code, ';');
		} else if (*code == '}') {
			inside = false;
		} else if (inside && mentions(code, callee)) {
			if (found)
				return 0;
			found = (int)i + 1;
		}
	}
	return found;
}

bool source_contains(const struct source *source, const char *wanted)
{
	vec_for_each (line, &source->lines)
		if (*wanted && (strstr(line->code, wanted) || strstr(line->comment, wanted)))
			return true;
	return false;
}
