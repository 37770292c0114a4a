#include "profile/short_name.h"

#include <ctype.h>
#include <string.h>

#include "util/base.h"

#define SHORTENED "<\xe2\x80\xa6>"

// A list such as <int> or <K,V> says more than an ellipsis, in little more room.
enum {
	LONGEST_KEPT_LIST = 14
};

// The length of an operator's name at `text`, whose angle brackets do not pair up; or 0.
static size_t operator_length(const char *text)
{
	static const char *const signs[] = {"<=>", "<<=", ">>=", "->*", "<<", ">>",
					    "<=",  ">=",  "->",  "<",   ">"};
	const size_t word = strlen("operator");

	if (!strncmp(text, "->", 2)) // in one of Rust's function types
		return 2;
	for (size_t i = 0; i < ARRAY_SIZE(signs) && !strncmp(text, "operator", word); i++)
		if (!strncmp(text + word, signs[i], strlen(signs[i])))
			return word + strlen(signs[i]);
	return 0;
}

// The length of the list that starts at `text`, with its brackets, or 0 if it is never closed.
static size_t list_length(const char *text)
{
	size_t depth = 0;

	for (const char *c = text; *c; c += operator_length(c) ?: 1) {
		depth += *c == '<';
		if (*c == '>' && !--depth)
			return (size_t)(c + 1 - text);
	}
	return 0;
}

char *short_name(const char *function)
{
	if (!strchr(function, '<'))
		return NULL;

	AUTO_FREE char *name = xmalloc(strlen(function) + 1);
	const char *in = function + strspn(function, "<"); // Rust's `<Type as Trait>` is no list
	char *out = mempcpy(name, function, (size_t)(in - function));

	while (*in) {
		size_t length = *in == '<' ? list_length(in) : 0;
		bool follows_name =
			length && (isalnum((unsigned char)in[-1]) || strchr("_: )]}", in[-1]));

		if (length > LONGEST_KEPT_LIST && follows_name && strncmp(in, "<impl ", 6) != 0)
			out = stpcpy(out, SHORTENED);
		else if (*in == '<' && !length) // nor will any later one be worth a search
			out = mempcpy(out, in, length = strlen(in));
		else
			out = mempcpy(out, in, length = length ?: operator_length(in) ?: 1);
		in += length;
	}
	*out = '\0';
	return strcmp(name, function) ? TAKE_PTR(name) : NULL;
}
