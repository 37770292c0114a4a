#include "profile/stable_name.h"

#include <string.h>

#include "util/base.h"

#define DIGITS "0123456789"
#define HEX_DIGITS DIGITS "abcdef"

static void erase(char *text, size_t size)
{
	memmove(text, text + size, strlen(text + size) + 1);
}

static void cut_clone_suffix(char *name)
{
	static const char *const suffixes[] = {
		".isra.",     ".constprop.", ".part.",      ".cold",         ".llvm.",
		".lto_priv.", ".__uniq.",    ".localalias", ".specialized.",
	};
	char *found = strstr(name, " [clone .");

	if (found)
		*found = '\0';
	for (size_t i = 0; i < ARRAY_SIZE(suffixes); i++) {
		found = strstr(name, suffixes[i]);
		if (found && found > name && strchr("." DIGITS, found[strlen(suffixes[i])]))
			*found = '\0';
	}
}

// `::h0123456789abcdef` ends a legacy name; `[0123456789abcdef]` follows each crate in a v0 name.
static void cut_rust_hashes(char *name)
{
	size_t size = strlen(name);

	if (size > 19 && !strncmp(name + size - 19, "::h", 3) &&
	    strspn(name + size - 16, HEX_DIGITS) == 16)
		name[size - 19] = '\0';
	for (char *open = name; (open = strchr(open, '['));) {
		size_t digits = strspn(open + 1, HEX_DIGITS);

		if (digits >= 12 && digits <= 16 && open[digits + 1] == ']')
			erase(open, digits + 2);
		else
			open++;
	}
}

// V8 writes `JS:*name file.js:12:3`, where the mark before the name is the tier of its compiler.
static void cut_jit_details(char *name)
{
	char *colon = strchr(name, ':');

	if (!colon || (strncmp(name, "JS:", 3) != 0 && strncmp(name, "LazyCompile:", 12) != 0))
		return;
	erase(colon + 1, strspn(colon + 1, "*~^+'"));
	for (char *last;
	     (last = strrchr(name, ':')) > colon && !last[1 + strspn(last + 1, DIGITS)];)
		*last = '\0';
}

char *stable_name(const char *function)
{
	char *name = xstrdup(function);

	cut_clone_suffix(name);
	cut_rust_hashes(name);
	cut_jit_details(name);
	return name;
}
